import type { EntryChange, EntryRef, Fill, LeaseRequest, LeaseResult, Reply } from '../../contract/entries.ts'
import { isGeneration, prefixOf, TAG_PREFIX } from '../../contract/layout.ts'
import type { StoreSession } from '../../contract/store.ts'
import type { Pin } from '../../contract/tags.ts'
import { tagText } from '../../tags/names.ts'

export type StoreCall = Exclude<
  keyof StoreSession,
  'acknowledge' | 'close' | 'layout' | 'openBroadcast' | 'stopListening'
>

const changeOf = ({ key, guard, lapses, release, effect, version, takeLease, offer }: EntryChange): EntryChange => ({
  key,
  guard,
  lapses,
  release,
  effect,
  version,
  takeLease,
  offer,
})

const SNAPSHOTS: { [Call in StoreCall]?: (item: never) => unknown } = {
  read: ({ key, shape }: EntryRef) => ({ key, shape }),
  acquire: ({ key, shape, rejected, awaited }: LeaseRequest) => ({ key, shape, rejected, awaited }),
  fill: ({ key, shape, token, data, version, ttlMs, handoff }: Fill) => ({
    key,
    shape,
    token,
    data,
    version,
    ttlMs,
    handoff,
  }),
  invalidate: changeOf,
  announce: changeOf,
}

/** The core passes its own objects, which go on changing. A request on the wire does not. */
export function snapshotArguments(call: StoreCall, args: unknown[]): unknown[] {
  const snapshot = SNAPSHOTS[call]
  const at = call === 'announce' ? 1 : 0
  if (snapshot) args[at] = (args[at] as never[]).map(snapshot)
  return args
}

/** Without the cache's prefix. */
export const keyName = (key: string): string => key.replace(/^[^#]*:(?=[^#]*#)/, '')

function tagWords(tag: string): string {
  if (isGeneration(tag)) return tag.startsWith(TAG_PREFIX) ? 'all tags' : `all of ${prefixOf(tag).slice(0, -1)}`
  return tag.startsWith(TAG_PREFIX) ? `the tag ${tagText(tag) ?? tag}` : `what was built on ${tag}`
}

function change({ guard, release }: EntryChange, name: string): string {
  if (guard) return `guards ${name}`
  return release ? `invalidates ${name}, lifting its guard` : `invalidates ${name}`
}

const PHRASES: { [Call in StoreCall]?: string } = {
  renew: 'renews its leases',
  hold: 'takes a near lease',
  leave: 'returns its near lease',
  listen: 'subscribes',
  journal: 'reads the journal',
  addCounts: 'adds to a counter',
  readCounts: 'reads pending counts',
  takeCounts: 'takes a batch of counts',
  dropCounts: 'drops a batch of counts',
}

export function describeCall(call: StoreCall, [items, more]: unknown[], result: unknown): string {
  const each = <T extends { key: string }>(describe: (item: T, name: string, index: number) => string): string =>
    (items as T[]).map((item, index) => describe(item, item.key, index)).join('; ')
  switch (call) {
    case 'read':
      return (
        each((_, name, index) => `reads ${name}: ${(result as Reply<unknown>).results[index] ? 'found' : 'miss'}`) ||
        'reads versions'
      )
    case 'acquire':
      return each((_, name, index) => `asks to lease ${name}: ${(result as Reply<LeaseResult>).results[index].kind}`)
    case 'fill':
      return each(({ data }: Fill, name, index) =>
        data
          ? `fills ${name}: ${(result as boolean[])[index] ? 'accepted' : 'refused'}`
          : `gives up its lease on ${name}`,
      )
    case 'invalidate':
      return each(change)
    case 'announce':
      return (
        (more as EntryChange[]).map((item) => change(item, tagWords(item.key))).join('; ') || 'asks near holders again'
      )
    case 'pin':
      return (more as Pin[]).map(({ tag }) => `takes the version of ${tagWords(tag)}`).join('; ') || 'reads the log'
    case 'watermarks':
      return items ? 'advances its watermarks' : 'reads the watermarks'
    default:
      return PHRASES[call] ?? call
  }
}
