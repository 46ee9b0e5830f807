import { allSettled } from '../../base/waits.ts'
import type { CacheCollection } from '../../cache/collection.ts'
import { readRecords } from '../../features/inspect.ts'
import { jsonId } from '../../read/meter.ts'
import { formatId, parseId } from '../ids.ts'
import { printJson } from '../json.ts'
import { Mistake, type Target, type TargetFlags, withTarget } from '../target.ts'
import { printable } from '../terminal.ts'
import { collectionOf } from './collection.ts'
import { doubtAbout, doubtAboutUnscopedTags } from './doubts.ts'

interface Flags extends TargetFlags {
  tag?: string[]
  key?: string[]
}

interface Group {
  readonly collection: CacheCollection
  readonly ids: readonly unknown[]
  /** For each id, whether the store had anything under its key. */
  readonly found: readonly boolean[]
}

export async function invalidate(name: string | undefined, idTexts: string[], flags: Flags): Promise<void> {
  const { tag: tags = [], key: keyTexts = [], scope } = flags
  if (name !== undefined && idTexts.length === 0) {
    throw new Error('Name at least one id after the collection. For all of it, use "unstale clear".')
  }
  if (idTexts.length + tags.length + keyTexts.length === 0)
    throw new Error('Name a collection and ids, --tag or --key.')
  const [ids, keys] = [idTexts, keyTexts].map((texts) => texts.map(parseId))

  await withTarget(flags, async (target) => {
    const groups: Group[] = []
    if (name !== undefined) groups.push(await invalidateIds(target, name, ids))
    if (keys.length > 0) groups.push(await invalidateIds(target, target.internals.keys.name, keys))
    await target.cache.invalidateTags(tags)
    if (flags.check !== false) {
      for (const { collection, ids, found } of groups) {
        if (!found.includes(true)) refuseIf(await doubtAbout(target, collection.state, { scope, ids }))
      }
      if (tags.length > 0 && scope === undefined) refuseIf(await doubtAboutUnscopedTags(target))
    }
    const entries = groups.flatMap(({ collection, ids, found }) =>
      ids.map((id, index) => ({ collection: collection.name, id: jsonId(id), found: found[index] })),
    )
    if (flags.json) return printJson({ scope, entries, tags })
    for (const { collection, id, found } of entries) {
      console.log(`Invalidated ${printable(collection)} ${formatId(id)}${found ? '' : ' (Redis held nothing for it)'}`)
    }
    for (const tag of tags) console.log(`Invalidated tag ${printable(tag)}`)
  })
}

export async function clear(names: string[], flags: TargetFlags): Promise<void> {
  await withTarget(flags, async (target) => {
    const collections = [...new Set(names)].map((name) => collectionOf(target, name))
    await allSettled(collections.map((collection) => collection.clear()))
    if (flags.check !== false) for (const { state } of collections) refuseIf(await doubtAbout(target, state))
    const cleared = collections.map(({ name }) => name)
    if (flags.json) return printJson({ cleared })
    for (const name of cleared) console.log(`Cleared ${printable(name)}`)
  })
}

/** Doubts come after the work: they may be wrong, and in an incident the work should not wait for them. */
function refuseIf(doubt: string | undefined): void {
  if (doubt) throw new Mistake(`${doubt} (It was carried out as typed; --no-check accepts that.)`)
}

async function invalidateIds(target: Target, name: string, ids: readonly unknown[]): Promise<Group> {
  const collection = collectionOf(target, name)
  const targets = ids.map((id) => collection.target(id))
  const records = await Promise.all(targets.map(({ name: key }) => readRecords(target.internals, key)))
  await target.internals.writer.invalidateAll(targets)
  return { collection, ids, found: records.map(({ length }) => length > 0) }
}
