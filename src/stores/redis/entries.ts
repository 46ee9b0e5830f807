/** Reads, leases and fills: how each is put to Redis, and how its reply is read. */
import { performance } from 'node:perf_hooks'
import type {
  EntryRef,
  EntryStore,
  Fill,
  Reply as Found,
  Lease,
  LeaseOptions,
  LeaseRequest,
  LeaseResult,
} from '../../contract/entries.ts'
import type { Version } from '../../contract/tags.ts'
import {
  BODY_AT,
  FORMAT,
  findValue,
  IDENTITY_BYTES,
  listRecords,
  readPosition,
  readVersion,
  STAMP_BYTES,
  StoredValue,
  TOKEN_AT,
  VALUE,
} from './format.ts'
import { type LayoutCheck, withoutVersions } from './layout-check.ts'
import { ACQUIRE, FILL, RENEW } from './lua/leases.ts'
import type { Call, Reply } from './node.ts'
import type { Server } from './server.ts'

export function redisEntries(server: Server, layout: LayoutCheck): Omit<EntryStore, 'invalidate'> {
  const { router, stem } = server
  const keysOf = (refs: readonly EntryRef[]): string[] => refs.map(({ key }) => stem + key)

  /** On one server, versions travel with the entries. */
  function keysWithVersions(refs: readonly EntryRef[], tags: readonly string[]): string[] {
    const all = keysOf(refs)
    for (const tag of tags) all.push(server.keys.version(tag))
    return all
  }

  async function withVersionsApart<R>(finding: Promise<R[]>, tags: readonly string[]): Promise<Found<R>> {
    const keys = tags.map((tag) => server.keys.version(tag))
    const reading = server.bySlot(tags, keys, readCall, (reply, own) => versionsIn(reply, own, 0))
    const [results, versions] = await Promise.all([finding, reading])
    return { results, versions }
  }

  const checked = <R>(finding: Promise<Found<R>>): Promise<Found<R>> =>
    performance.now() < layout.dueAt ? finding : layout.checked(finding, withoutVersions)

  return {
    read(wanted, tags) {
      if (server.keys.layout.isSharded)
        return checked(withVersionsApart(server.bySlot(wanted, keysOf(wanted), readCall, valuesIn), tags))
      const finding = router.runOne(readCall(wanted, keysWithVersions(wanted, tags))).then((reply) => ({
        results: valuesIn(reply, wanted),
        versions: versionsIn(reply, tags, wanted.length),
      }))
      return checked(finding)
    },

    acquire(wanted, tags, options) {
      const toCall = (group: readonly LeaseRequest[], keys: readonly string[]): Call =>
        acquireCall(group, keys, options)
      if (server.keys.layout.isSharded)
        return checked(withVersionsApart(server.bySlot(wanted, keysOf(wanted), toCall, leasesIn), tags))
      const finding = router
        .runOne(toCall(wanted, [...keysWithVersions(wanted, tags), server.keys.logs[0]]))
        .then((reply) => ({
          results: leasesIn(reply, wanted, 3 + tags.length),
          versions: versionsIn(reply, tags, 2),
          position: readPosition((reply.value as Buffer[])[2 + tags.length], reply.stamp),
        }))
      return checked(finding)
    },

    async renew(leases, leaseMs) {
      const toCall = (group: readonly Lease[], keys: readonly string[]): Call => ({
        script: RENEW,
        keys,
        args: (stamp) => [`${leaseMs}`, ...group.map((lease) => entryOf(stamp, lease))],
      })
      await server.bySlot(leases, keysOf(leases), toCall, () => [])
    },

    fill: (fills) =>
      server.bySlot(fills, keysOf(fills), fillCall, ({ value }) => [...String(value)].map((flag) => flag === '1')),

    async inspect(key) {
      const { value, stamp, now } = await router.runOne(readCall([], [stem + key]))
      return listRecords((value as Buffer[])[0], stamp, now)
    },
  }
}

const readCall = (_: unknown, keys: readonly string[]): Call => ({ script: undefined, keys })

const valuesIn = ({ value, stamp, now }: Reply, wanted: readonly EntryRef[]): ReturnType<typeof findValue>[] =>
  wanted.map(({ shape }, index) => findValue((value as Buffer[])[index], shape, stamp, now))

const versionsIn = ({ value, stamp }: Reply, tags: readonly string[], from: number): Version[] =>
  tags.map((_, index) => readVersion((value as Buffer[])[from + index], stamp))

function acquireCall(wanted: readonly LeaseRequest[], keys: readonly string[], { nonce, leaseMs }: LeaseOptions): Call {
  const shapes = Buffer.allocUnsafe(4 * wanted.length)
  let notes: Record<number, [string, string]> | undefined
  for (let index = 0; index < wanted.length; index++) {
    const { shape, rejected, awaited } = wanted[index]
    shapes.writeUInt32LE(shape, 4 * index)
    if (rejected === undefined && awaited === undefined) continue
    notes ??= {}
    notes[index + 1] = [rejected ?? '', awaited ?? '']
  }
  return { script: ACQUIRE, keys, args: [nonce, `${leaseMs}`, shapes, notes ? JSON.stringify(notes) : ''] }
}

function leasesIn({ value }: Reply, _: unknown, detailsAt = 2): LeaseResult[] {
  const reply = value as Buffer[]
  const leased: LeaseResult = { kind: 'leased', token: reply[1].toString('latin1') }
  let next = detailsAt
  return [...reply[0].toString('latin1')].map((letter): LeaseResult => {
    if (letter === 'l') return leased
    if (letter === 'g' || letter === 'f') return { kind: letter === 'g' ? 'guarded' : 'full' }
    const detail = reply[next++]
    if (letter === 'o' || letter === 'b')
      return { kind: letter === 'o' ? 'leased' : 'busy', token: detail.toString('latin1') }
    const stored = new StoredValue(detail, 8, detail.length, detail.readDoubleLE(0))
    return { kind: letter === 'v' ? 'value' : 'handoff', stored }
  })
}

/** An entry that holds just the lease's value. It is built here, so that the script usually has only to store it. */
function entryOf(stamp: string, { shape, token }: Lease, expiry = 0, data?: Buffer): Buffer {
  const entry = Buffer.allocUnsafe(BODY_AT + IDENTITY_BYTES + (data?.length ?? 0))
  entry[0] = FORMAT
  entry[1] = VALUE
  entry.writeUInt32LE(entry.length - BODY_AT, entry.writeDoubleLE(expiry, 2))
  entry.write(stamp, BODY_AT, 'latin1')
  entry.writeUInt32LE(shape, BODY_AT + STAMP_BYTES)
  entry.write(token.padEnd(IDENTITY_BYTES - TOKEN_AT), BODY_AT + TOKEN_AT, 'latin1')
  if (data) entry.set(data, BODY_AT + IDENTITY_BYTES)
  return entry
}

/** Each entry is an argument of its own, since Lua hashes every byte of a string that it cuts out of another. */
function fillCall(fills: readonly Fill[], keys: readonly string[]): Call {
  // A token ends in the server's time, in hexadecimal microseconds.
  const expiries = fills.map(({ token, ttlMs }) => Number.parseInt(token.slice(-14), 16) / 1_000 + ttlMs)
  const headers = fills.map(({ data, handoff, version = '' }, index) => {
    const mode = data ? (handoff ? 'H' : 'V') : handoff ? 'D' : 'R'
    return `${mode}${version}\0${Math.floor(expiries[index] + 1)}\0`
  })
  const entries = (stamp: string): Buffer[] => fills.map((fill, at) => entryOf(stamp, fill, expiries[at], fill.data))
  return { script: FILL, keys, args: (stamp) => [headers.join(''), ...entries(stamp)] }
}
