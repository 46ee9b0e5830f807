import type { Subject } from '../core/change.ts'
import { listOf } from '../core/checks.ts'
import type { CacheCollection } from '../core/collection.ts'
import { type Columns, parseTableName, type Rule, type TableName, tableText } from '../core/dependencies.ts'
import { UnstaleError } from '../core/errors.ts'
import type { Internals } from '../core/internals.ts'
import { checkScope } from '../core/scopes.ts'
import { tagSubjects } from '../core/space.ts'
import { type Form, type Forms, typedForms } from './forms.ts'

/** Past this many spellings of one row's id, clearing is the cheaper way. */
const MAX_SPELLINGS = 1_024

/** A rule of one collection: turns a changed row into what must be invalidated. */
export class Watch {
  readonly collection: CacheCollection
  readonly rule: Rule
  readonly watermark: string
  /** The columns that it needs of a row. None if every change clears the collection. */
  readonly columns: readonly string[]
  readonly #isPrecise: boolean
  readonly #scopeAt: number

  constructor(collection: CacheCollection, rule: Rule, watermark: string) {
    this.collection = collection
    this.rule = rule
    this.watermark = watermark
    const scope = collection.space.isScoped ? [rule.scope] : []
    const named = rule.id ? columnsOf(rule.id) : rule.tag?.filter((_, index) => index % 2)
    // A tag that the collection's entries cannot carry would invalidate nothing.
    const isPrecise = named && !scope.includes(undefined) && !(rule.tag && !collection.policy.tags)
    this.#isPrecise = Boolean(isPrecise)
    this.columns = isPrecise ? [...new Set([...named, ...(scope as string[])])] : []
    this.#scopeAt = scope.length ? this.columns.indexOf(rule.scope as string) : -1
  }

  whole(): Subject {
    return this.collection.space.whole()
  }

  /** `row` holds the forms of `columns`. Where they do not name an entry or tag, the collection is cleared. */
  subjects(row: readonly Forms[]): Subject[] {
    if (!this.#isPrecise || row.includes(undefined)) return [this.whole()]
    const known = row as readonly (readonly Form[])[]
    const { id } = this.rule
    // No entry has the id null.
    if (typeof id === 'string' && known[0][0] === null) return []
    const subjects: Subject[] = []
    const isKeyed = id && this.collection.policy.normalize
    for (const values of spellings(isKeyed ? known.map((forms) => forms.flatMap(typedForms)) : known)) {
      try {
        subjects.push(...this.#named(values))
      } catch {
        // The application cannot have read the cache with a spelling that its key function, or the cache, refuses.
      }
    }
    return subjects.length > 0 ? subjects : [this.whole()]
  }

  #named(values: readonly Form[]): Subject[] {
    const { id, tag = [] } = this.rule
    const scope = this.#scopeAt < 0 ? undefined : checkScope(values[this.#scopeAt])
    const valueIn = (column: string): Form => values[this.columns.indexOf(column)]
    if (id) return [this.collection.subject(filled(id, valueIn), scope)]
    return tagSubjects([tag.map((piece, index) => (index % 2 ? String(valueIn(piece)) : piece)).join('')], scope)
  }
}

/** The rules that one feed answers for, those of collections defined later included. */
export class Watches {
  readonly #collections: Internals['collections']
  readonly #tables: readonly TableName[] | undefined
  #watches: readonly Watch[] = []
  #collectionsSeen = 0

  constructor({ collections }: Internals, tables: Iterable<string> | undefined) {
    this.#collections = collections
    this.#tables = tables === undefined ? undefined : tableNames(tables)
    if (this.current().length > 0) return
    const problem = `No collection of this cache has a dependsOn rule${tables ? ' for the given tables' : ''}.`
    throw new UnstaleError('FEED_SETUP', problem, 'Define the collections before starting the feed.')
  }

  current(): readonly Watch[] {
    if (this.#collectionsSeen === this.#collections.size) return this.#watches
    const added = [...this.#collections].slice(this.#collectionsSeen).flatMap((collection) => {
      const { policy, space } = collection
      return space.feedGate?.watermarks.map((name, index) => new Watch(collection, policy.rules[index], name)) ?? []
    })
    const isWanted = ({ rule }: Watch): boolean =>
      this.#tables?.some((table) => tableText(table) === tableText(rule.table)) ?? true
    this.#collectionsSeen = this.#collections.size
    this.#watches = [...this.#watches, ...added.filter(isWanted)]
    return this.#watches
  }

  /** Often enough that one late heartbeat does not send readers to their loaders. */
  heartbeatMs(): number {
    return Math.max(10, Math.min(1_000, ...this.current().map(({ collection }) => collection.policy.maxLagMs / 4)))
  }
}

/** The name among `names` that a rule means: the very same, or else the same but for case. */
export function findColumn(names: readonly string[], column: string): number {
  const exact = names.indexOf(column)
  return exact >= 0 ? exact : names.findIndex((name) => name.toLowerCase() === column.toLowerCase())
}

function tableNames(tables: Iterable<string>): TableName[] {
  return listOf(tables, 'tables', 'BAD_OPTION').map((table) => parseTableName(table, 'An item of tables'))
}

function columnsOf(id: Columns): string[] {
  return typeof id === 'string' ? [id] : Object.values(id).flatMap(columnsOf)
}

function filled(id: Columns, valueIn: (column: string) => Form): unknown {
  if (typeof id === 'string') return valueIn(id)
  if (Array.isArray(id)) return id.map((part) => filled(part, valueIn))
  return Object.fromEntries(Object.entries(id).map(([name, part]) => [name, filled(part, valueIn)]))
}

/** Every way to pick one form of each column; none if there are too many. */
function spellings(row: readonly (readonly Form[])[]): (readonly Form[])[] {
  if (row.length === 1 && row[0].length === 1) return [row[0]]
  if (row.reduce((count, forms) => count * forms.length, 1) > MAX_SPELLINGS) return []
  return row.reduce<Form[][]>((heads, forms) => heads.flatMap((head) => forms.map((form) => [...head, form])), [[]])
}

/** Equal for subjects that need only one invalidation. Two tags may share a key, but each has its event. */
export const nameOfSubject = ({ key, event }: Subject): string => (event?.kind === 'tag' ? `${key} ${event.tag}` : key)
