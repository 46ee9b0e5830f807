import type { Claim, EntryRef, Fill, LeaseRequest, ReadReply, StoreSession, Target } from '../core/store.ts'

export type StoreCall = Exclude<keyof StoreSession, 'acknowledge' | 'close'>

const target = ({ key, guard, release, version, enter, offer }: Target): Target => ({
  key,
  guard,
  release,
  version,
  enter,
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
  invalidate: target,
  mark: target,
}

/** The core passes its own objects, which go on changing. A request on the wire does not. */
export function snapshotArguments(call: StoreCall, args: unknown[]): unknown[] {
  const snapshot = SNAPSHOTS[call]
  if (snapshot) args[0] = (args[0] as never[]).map(snapshot)
  return args
}

/** Without the cache's prefix. */
export const keyName = (key: string): string => key.replace(/^[^#]*:(?=[^#]*#)/, '')

const markName = (mark: string): string => (mark.startsWith('t') ? 'a tag' : `all of ${mark.slice(1)}`)

function change({ guard, release }: Target, name: string): string {
  if (guard) return `guards ${name}`
  return release ? `invalidates ${name}, lifting its guard` : `invalidates ${name}`
}

const PHRASES: { [Call in StoreCall]?: string } = {
  renew: 'renews its leases',
  announce: 'notifies near holders',
  sync: 'reads the board',
  vouch: 'vouches for its feed',
  hold: 'takes a near lease',
  leave: 'returns its near lease',
  listen: 'subscribes',
  journal: 'reads the journal',
  addCounts: 'adds to a counter',
  readCounts: 'reads pending counts',
  takeCounts: 'takes a batch of counts',
  dropCounts: 'drops a batch of counts',
}

export function describeCall(call: StoreCall, [items]: unknown[], result: unknown): string {
  const each = <T extends { key: string }>(describe: (item: T, name: string, index: number) => string): string =>
    (items as T[]).map((item, index) => describe(item, keyName(item.key), index)).join('; ')
  switch (call) {
    case 'read':
      return each((_, name, index) => `reads ${name}: ${(result as ReadReply).found[index] ? 'found' : 'miss'}`)
    case 'acquire':
      return each((_, name, index) => `asks to lease ${name}: ${(result as Claim[])[index].kind}`)
    case 'fill':
      return each(({ data }: Fill, name, index) =>
        data
          ? `fills ${name}: ${(result as boolean[])[index] ? 'accepted' : 'refused'}`
          : `gives up its lease on ${name}`,
      )
    case 'invalidate':
      return each(change)
    case 'mark':
      return each((item) => change(item, markName(item.key)))
    default:
      return PHRASES[call] ?? call
  }
}
