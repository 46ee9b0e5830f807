/** What a statement may do, as far as its text alone can tell. */
import { loadModule, parseSync } from './parser.ts'
import {
  type Assignments,
  assignmentsOfModes,
  assignmentsOfSelect,
  assignmentsOfSet,
  localSettingsOf,
} from './settings.ts'
import { hasField, type Node, ROW_WRITES, typeOf, words } from './tree.ts'

export const MAX_PARSED_LENGTH = 200_000

type Kind =
  /** One SELECT. The catalog decides whether it is cached, passed through or treated as a write. */
  | 'read'
  | 'begin'
  /** It only sets settings for the rest of its transaction. */
  | 'local'
  | 'commit'
  | 'rollback'
  | 'other'

/** The names, as they are spelled, that follow `DROP SCHEMA`, `ROLE` or `OWNED` anywhere in a text, even in a string. */
export interface Drops {
  readonly schemas: readonly string[]
  readonly roles: readonly string[]
  /** It may lock a table or set modes, and in an open transaction that may have to come before any query. */
  readonly mustBeFirst: boolean
}

export interface Effects {
  readonly kind: Kind
  readonly mayWrite?: boolean
  /** It may commit although it fails, or although a transaction is open after it. */
  readonly mayCommit?: boolean
  readonly changesSchema?: boolean
  /** It may leave a trigger's function or a grant on the log unused, and those keep a schema or role from being dropped. */
  readonly mayOrphan?: boolean
  readonly drops?: Drops
  readonly changesSession?: boolean
  /** The server refuses it while the database has another connection. */
  readonly runsAlone?: boolean
  readonly assignments?: Assignments | undefined
}

export const READ: Effects = { kind: 'read' }
export const INERT: Effects = { kind: 'other' }
export const SETTING: Effects = { ...INERT, changesSession: true }
/** It may call the functions of a policy, or those that a planner calls. */
const CALLING: Effects = { ...INERT, changesSession: true }
const WRITE: Effects = { ...INERT, mayWrite: true }
/** It runs code that its text does not show. */
export const OPAQUE: Effects = { ...WRITE, changesSession: true }
const DDL: Effects = { ...OPAQUE, changesSchema: true }
export const ANYTHING: Effects = { ...DDL, mayCommit: true }

const INERT_STATEMENTS = words(`VariableShow Listen Unlisten Notify Lock Vacuum CheckPoint Comment Reindex Cluster Index
  CreateStats Prepare Deallocate ClosePortal Dropdb CreateTableSpace DropTableSpace AlterSystem`)

/** An update of `pg_settings` is a `SET`. */
const SETS_SESSION = /set_config|pg_settings/i

const ORPHANS = /\b(drop\s+table|(?<!(delete|update)\s)cascade|revoke|owner\s+to|set\s+schema)\b/i

const NAME = /(?:"[^"]+")+|[\w$\u0080-\uffff]+/g
const DROPS = new RegExp(
  String.raw`\bdrop\s+(?:(schema)|role|user|group|owned\s+by)\b\s*(?:if\s+exists\b\s*)?((?:(?:${NAME.source})\s*,\s*)*(?:${NAME.source}))?`,
  'gi',
)
const BEFORE_QUERIES =
  /\b(lock\s|isolation\b|read\s+write\b|transaction[\s_]+(snapshot|isolation|read|deferrable|not))/i

/** It does without the parser, which sees into no `DO` block, and has not loaded when a migration tool starts. */
function withOrphans(effects: Effects, text: string): Effects {
  if (!effects.changesSchema) return effects
  const found = [...text.matchAll(DROPS)]
  if (found.length === 0) return ORPHANS.test(text) ? { ...effects, mayOrphan: true } : effects
  const named = (isSchema: boolean): string[] =>
    found.flatMap(([, schema, names]) => (Boolean(schema) === isSchema && names?.match(NAME)) || [])
  const drops = { schemas: named(true), roles: named(false), mustBeFirst: !isSingle(text) && BEFORE_QUERIES.test(text) }
  return { ...effects, mayOrphan: true, drops }
}

const isSingle = (text: string): boolean => !/;\s*[^\s;]/.test(text)

let loading: Promise<void> | undefined

export const parser = {
  isLoaded: false,
  load(): Promise<void> {
    loading ??= loadModule().then(() => {
      parser.isLoaded = true
    })
    return loading
  },
}

export function parse(text: string): Node[] {
  return (parseSync(text).stmts ?? []).map(({ stmt }) => stmt as Node)
}

/** For the commonest texts, which then wait for no parser. Some ORMs put their values in the text of every write. */
export function obviousEffectsOf(text: string): Effects | undefined {
  if (/^\s*(insert|update|delete)\s/i.test(text) && isSingle(text)) return SETS_SESSION.test(text) ? OPAQUE : WRITE
  const [, word] = /^\s*(begin|start transaction|commit|rollback)[\s;]*$/i.exec(text) ?? []
  if (!word) return undefined
  return /^[bs]/i.test(word)
    ? { kind: 'begin', assignments: assignmentsOfModes() }
    : { kind: word.toLowerCase() as Kind }
}

/** The most that a text may do which is not parsed. */
export const worstEffectsOf = (text: string): Effects =>
  /^[\s(]*(select|with)\b/i.test(text) && isSingle(text) ? OPAQUE : withOrphans(ANYTHING, text)

export function effectsOf(text: string): Effects {
  if (text.length > MAX_PARSED_LENGTH) return worstEffectsOf(text)
  try {
    const all = text === '' ? [] : parse(text).map(effectsOfOne)
    return withOrphans(all.length === 1 ? all[0] : combine(all), text)
  } catch {
    return ANYTHING
  }
}

function combine(statements: readonly Effects[]): Effects {
  const all = statements.map((effects) => (effects === READ ? OPAQUE : effects))
  const some = (flag: keyof Effects): boolean => all.some((effects) => effects[flag])
  return {
    kind: 'other',
    mayWrite: some('mayWrite'),
    mayCommit: some('mayCommit') || all.some(({ kind }) => kind === 'commit'),
    changesSchema: some('changesSchema'),
    changesSession: some('changesSession') || all.some(({ kind }) => kind === 'local'),
  }
}

function effectsOfOne(statement: Node): Effects {
  const type = typeOf(statement)
  const node: Node = statement[type]
  const asWrite = (): Effects => (SETS_SESSION.test(JSON.stringify(node)) ? OPAQUE : WRITE)
  if (ROW_WRITES.has(type)) return asWrite()
  if (INERT_STATEMENTS.has(type.slice(0, -'Stmt'.length))) return INERT
  switch (type) {
    case 'SelectStmt': {
      if (node.intoClause) return creation(node.intoClause.rel)
      if (hasField(node, (field) => ROW_WRITES.has(field))) return asWrite()
      const assignments = assignmentsOfSelect(node)
      if (assignments) return { kind: 'local', assignments }
      // A plan for it would have those of its shape that are understood taken for reads.
      return localSettingsOf(node.targetList) ? OPAQUE : READ
    }
    case 'TransactionStmt':
      return transactionControl(node)
    case 'VariableSetStmt': {
      const assignments = assignmentsOfSet(node)
      return assignments ? { kind: 'local', assignments } : SETTING
    }
    case 'DiscardStmt':
    case 'LoadStmt':
      return SETTING
    case 'CopyStmt':
      return node.query ? OPAQUE : node.is_from ? asWrite() : CALLING
    case 'ExplainStmt':
      if (hasField(node.options, (field, value) => field === 'defname' && `${value}` === 'analyze')) return DDL
      return node.query.ExecuteStmt ? OPAQUE : CALLING
    case 'ExecuteStmt':
    case 'ConstraintsSetStmt':
    case 'DeclareCursorStmt':
    case 'FetchStmt':
    case 'RefreshMatViewStmt':
      return OPAQUE
    case 'CreateStmt':
      return creation(node.relation)
    case 'CreateTableAsStmt':
      return creation(node.into.rel)
    case 'CreatedbStmt':
      return { ...INERT, runsAlone: true }
    case 'CallStmt':
    case 'DoStmt':
      return ANYTHING
    default:
      // DETACH PARTITION CONCURRENTLY commits half way.
      return hasField(node, (field) => field === 'concurrent') ? ANYTHING : DDL
  }
}

function transactionControl({ kind, options, chain }: Node): Effects {
  switch (kind) {
    case 'TRANS_STMT_BEGIN':
    case 'TRANS_STMT_START':
      return { kind: 'begin', assignments: assignmentsOfModes(options) }
    case 'TRANS_STMT_COMMIT':
      return chain ? { ...INERT, mayCommit: true } : { kind: 'commit' }
    case 'TRANS_STMT_ROLLBACK':
      return chain ? INERT : { kind: 'rollback' }
    case 'TRANS_STMT_COMMIT_PREPARED':
      return ANYTHING
    default:
      return INERT
  }
}

function creation({ relpersistence, schemaname }: Node): Effects {
  return relpersistence === 't' || schemaname === 'pg_temp' ? OPAQUE : DDL
}
