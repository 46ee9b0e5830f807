/** Seeded sequences of store calls, and their replies in a form that does not depend on the store. */
import assert from 'node:assert/strict'
import { partitionOf } from '../../../src/contract/layout.ts'
import { GROUP_BITS, groupBit, tagBit } from '../../../src/contract/near.ts'
import { GUARD_MS, MAX_GUARDS } from '../../../src/contract/tags.ts'

const STEPS = 60
/** Braces keep some of them in one slot. */
const KEYS = ['a#{1}', 'a#{1}é🙂', 'ü#{1}ÿ', 'ü#2']
/** What starts users' tags, and the ids that other entries depend on. */
const TAG_STEMS = ['#t', '#t{é}"', 'a#', 'ü#']
const IDS = ['A', 'B', 'C'].map((letter) => letter.repeat(12))
const LAST_WRITER = 'Z'.repeat(12)
const SHAPES = [0, 0, 2 ** 32 - 1]
const VERSIONS = [undefined, undefined, '01', '02', '10']
/** What other software may leave under an entry's key. Two of the texts look like a guard and a tombstone at first. */
const FOREIGN = [['DEL'], ['HSET', 'a', 'b'], ['RPUSH', 'a'], ['SET', ''], ['SET', 'xG'], ['SET', 'xT']]

const inOrder = (_, value) => (value?.constructor === Object ? Object.fromEntries(Object.entries(value).sort()) : value)
const sorted = (items) => items.map((item) => JSON.stringify(item)).sort()

/** One tag for each stem, all in one partition of the layout. */
export function tagsOfOnePartition(layout) {
  const partition = partitionOf(layout, KEYS[0])
  const inPartition = (stem) =>
    Array.from({ length: 1_000 }, (_, n) => stem + n).find((tag) => partitionOf(layout, tag) === partition)
  return { partition, tags: [...TAG_STEMS.map(inPartition), KEYS[0]] }
}

/** A holder sends one bitmap under each serial number, however often that call arrives. */
function interestsOf(serial, tags) {
  const bitmap = Buffer.alloc((GROUP_BITS + (serial % 4 === 0 ? 256 : 65_536)) / 8)
  for (const tag of tags.filter((_, at) => (at + serial / 2) % 3 === 0))
    for (const bit of [groupBit(tag), tagBit(tag, bitmap)]) bitmap[bit >> 3] |= 1 << (bit & 7)
  return bitmap
}

/**
 * `server` does what the contract has no call for: `replace(key, command)`, `loseLogs()`, `lapseGuards(tag)`,
 * `keyLifeMs(key)` and `versionLifeMs(tag)`. Returns a line for each reply, then one for each message.
 * `stretch` says how many times longer the store's fixed times are, and so those that the calls ask for.
 */
export async function play(seed, session, server, { partition, tags }, stretch = 1) {
  const SECOND = 1_000 * stretch
  // Every duration is in whole seconds, so this hides the time that the calls take.
  const seconds = (ms) => Math.max(0, Math.ceil(ms / SECOND - 0.05))
  let state = Math.imul(seed, 0x9e3779b1)
  const below = (limit) => {
    state = (Math.imul(state, 1_664_525) + 1_013_904_223) >>> 0
    return Math.floor((state / 2 ** 32) * limit)
  }
  const pick = (items) => items[below(items.length)]
  const some = (make) => Array.from({ length: pick([1, 1, 1, 2, 4]) }, make)
  const recent = (items) => pick(items.slice(-3))

  // Each store makes up its own tokens and epochs, so number them as they appear.
  const names = new Map()
  const name = (...parts) => {
    if (parts.at(-1) === undefined) return undefined
    if (!names.has(`${parts}`)) names.set(`${parts}`, names.size)
    return names.get(`${parts}`)
  }
  const inEpoch = (item) => item && { ...item, epoch: name('epoch', item.epoch) }
  const showVersions = (names, versions) => names.map((tag, at) => versions[at] && 1 + name(tag, versions[at]))
  const showStored = ({ key, shape }, stored) =>
    stored && [`${stored.data}`, seconds(stored.ttlMs), name(key, shape, stored.token)]
  const showReceipt = (receipt) =>
    receipt && [
      name('epoch', receipt.epoch),
      receipt.sequence,
      receipt.partition,
      sorted(receipt.holders.map(({ id, leftMs }) => [id, seconds(leftMs)])),
    ]

  const keys = KEYS.slice(below(KEYS.length))
  const shard = 'counts#'
  const [leases, entrants, guards, logEnds, moments, batches] = [[], [], [], [], [], []]
  const positions = new Map()
  let serial = 0
  const data = () => Buffer.from(`data ${++serial}`)
  const refs = () => [...new Map(some(() => ({ key: pick(keys), shape: pick(SHAPES) })).map(byText)).values()]
  const someTags = () => [...new Set(some(() => pick(tags)))].slice(below(2))
  const usersTag = () => pick(tags.slice(0, 2))
  const tokenOn = ({ key, shape }) => recent(leases.filter((one) => one.key === key && one.shape === shape))?.token
  const crowd = (key) => Array.from({ length: MAX_GUARDS + 1 }, (_, at) => ({ key, guard: `${at}`.padStart(12, '0') }))

  function target() {
    const [key, id, version] = [pick(keys), pick(IDS), pick(VERSIONS)]
    const release = () => guards.splice(below(guards.length), 1)[0] ?? { key }
    const offer = ({ ticket, ...entrant } = { key }) => ({
      ...entrant,
      ...(ticket && { version, offer: { ticket, data: data(), ttlMs: pick([0, 60 * SECOND, 60 * SECOND]) } }),
    })
    return pick([
      () => ({ key }),
      () => ({ key, version: pick([undefined, version]) }),
      () => ({ key, guard: id }),
      () => ({ key, guard: id, lapses: true }),
      () => ({ key, guard: id, takeLease: { shape: pick(SHAPES) } }),
      () => ({ key, release: id }),
      release,
      release,
      () => ({ ...release(), version }),
      () => offer(entrants.pop()),
      () => offer(recent(entrants)),
    ])()
  }

  async function invalidate(targets) {
    const { held, placements, tickets, receipt } = await session.invalidate(targets, pick(IDS))
    for (const [at, { key, guard }] of targets.entries()) {
      if (guard && IDS.includes(guard)) guards.push({ key, release: guard })
      if (tickets[at]) entrants.push({ key, release: guard, ticket: tickets[at] })
    }
    const shown = targets.map(({ offer, ...rest }, at) => [rest, !!offer, held[at], !!placements[at], !!tickets[at]])
    return [shown, held.length, showReceipt(receipt), await Promise.all(keys.map(inspect))]
  }

  async function inspect(key) {
    const records = (await session.inspect(key)).map((one) => [one.kind, seconds(one.leftMs), one.shape, `${one.data}`])
    const lifeMs = await server.keyLifeMs(key)
    // A guard's key may outlast it, or have no expiry.
    const isGuarded = records.some(([kind]) => kind === 'guard')
    return [sorted(records), isGuarded ? lifeMs === -1 || seconds(lifeMs) >= GUARD_MS / 1_000 : seconds(lifeMs)]
  }

  async function announce(changes) {
    const { held, receipt } = await session.announce(partition, changes, pick(IDS))
    return [changes, held, showReceipt(receipt), await pin([])]
  }

  async function pin(names) {
    const pins = names.map((tag) => ({ tag, keepMs: pick([30 * SECOND, 60 * SECOND]) }))
    const { versions, page } = await session.pin(partition, pins, pick([undefined, recent(logEnds), logEnds[0]]))
    logEnds.push({ epoch: page.epoch, at: page.end })
    const lives = await Promise.all(names.map((tag, at) => versions[at] && server.versionLifeMs(tag)))
    return [names, showVersions(names, versions), lives.map(seconds), inEpoch(page)]
  }

  function tagChange() {
    const kind = pick(['guard', 'guard', 'release', 'release', undefined])
    return kind
      ? { key: usersTag(), [kind]: pick(IDS), lapses: (kind === 'guard' && below(4) === 0) || undefined }
      : { key: pick(tags) }
  }

  const onEntries = {
    invalidate: () => invalidate(some(target)),
    async acquire() {
      const wanted = refs().map((ref) => ({
        ...ref,
        rejected: pick([undefined, tokenOn(ref)]),
        awaited: pick([undefined, tokenOn(ref)]),
      }))
      const names = someTags()
      const terms = { nonce: pick(IDS).toLowerCase(), leaseMs: 20 * SECOND }
      const { results, versions, position } = await session.acquire(wanted, names, terms)
      const shown = results.map(({ kind, token, stored }, at) => {
        const { key, shape } = wanted[at]
        if (kind === 'leased') leases.push({ key, shape, token })
        return [key, shape, kind, name(key, shape, token), showStored(wanted[at], stored)]
      })
      return [shown, showVersions(names, versions), inEpoch(position)]
    },
    async fill() {
      if (leases.length === 0) return []
      const fills = some(() => ({
        ...recent(leases),
        data: below(4) > 0 ? data() : undefined,
        version: pick(VERSIONS),
        ttlMs: pick([0, 60 * SECOND, 60 * SECOND, 90 * SECOND]),
        handoff: below(4) === 0,
      }))
      return [await session.fill(fills), await Promise.all(keys.map(inspect))]
    },
    async read() {
      const wanted = refs()
      const names = someTags()
      const { results, versions } = await session.read(wanted, names)
      return [results.map((stored, at) => showStored(wanted[at], stored)), showVersions(names, versions)]
    },
  }

  const onTags = {
    announce: () => announce(some(tagChange).slice(below(8) === 0 ? 4 : 0)),
    pin: () => pin(someTags()),
    async lapse() {
      const tag = usersTag()
      await server.lapseGuards(tag)
      return pin([tag])
    },
    async hold() {
      const number = 2 + 2 * below(4)
      const { epoch, sequence, leaseId, position } = await session.hold(
        partition,
        pick(IDS),
        number,
        interestsOf(number, tags),
      )
      return [inEpoch({ epoch, sequence, leaseId }), inEpoch(position)]
    },
    leave: () => session.leave(partition, pick(IDS), 1 + 2 * below(5)),
    async journal() {
      const journal = { keyPrefix: `${pick(['a', 'ü', 'ü'])}#`, hasTags: below(4) === 0, keepMs: 60 * SECOND }
      const { epoch, ...page } = await session.journal(partition, journal, positions.get(journal.keyPrefix))
      if (!positions.has(journal.keyPrefix) || below(2) === 0) positions.set(journal.keyPrefix, { epoch, at: page.end })
      return [name('journal', epoch), page]
    },
  }

  const others = {
    renew: () => leases.length > 0 && session.renew([recent(leases)], 40 * SECOND),
    replace: () => server.replace(pick(keys), pick(FOREIGN)),
    upset: () =>
      pick([
        server.loseLogs,
        server.loseLogs,
        () => invalidate(crowd(pick(keys))),
        () => announce(crowd(usersTag())),
      ])(),
    async watermarks() {
      const advance = { names: [pick(['é', 'f'])], epoch: recent(moments) ?? 0, at: 1 + below(100) }
      const { epoch, watermarks } = await session.watermarks(pick([undefined, advance, advance]))
      moments.push(epoch)
      return [name('epoch', epoch), sorted(watermarks)]
    },
    async count() {
      const amounts = [...new Map(some(() => [pick(['x', 'é|', '@y']), below(9) - 4]))]
      const { outcome } = await session.addCounts(shard, { writer: pick(IDS), serial: 1 + below(4), amounts, limit: 4 })
      const pending = await session.readCounts(shard, 'é|')
      return [outcome, pending.map(({ id, size, amount }) => [name('batch', id), size, amount])]
    },
    async flush() {
      const batch = await session.takeCounts(shard, pick(IDS), pick([0, 60 * SECOND]))
      if (batch) batches.push(batch.id)
      if (below(2) === 0) await session.dropCounts(shard, recent(batches) ?? '')
      return [name('batch', batch?.id), batch?.amounts && sorted(batch.amounts)]
    },
  }

  const heard = []
  let hearLast
  const last = new Promise((resolve) => {
    hearLast = resolve
  })
  await session.listen(session.layout().shardOfPartition(partition), IDS[0], {
    onNotice({ sentAt, awaited, ...notice }) {
      heard.push({ ...notice, awaited: sorted(awaited) })
      const { writer, epoch, sequence } = notice
      if (writer === LAST_WRITER) session.acknowledge(IDS[0], { partition, holder: IDS[1], epoch, sequence })
    },
    onAcknowledgement: hearLast,
  })

  const lines = []
  for (let step = 0; step < STEPS; step++) {
    const calls = pick([{ invalidate: onEntries.invalidate }, onEntries, onEntries, onTags, onTags, others])
    const [call, make] = pick(Object.entries(calls))
    lines.push(`${call} ${JSON.stringify(await make(), inOrder)}`)
  }
  // Messages arrive in order, so the answer to one more notice shows that all have come.
  await session.hold(partition, IDS[1], 10, interestsOf(10, tags))
  assert.notEqual((await session.announce(partition, [], LAST_WRITER)).receipt.holders.length, 0)
  const ack = await last
  return [...lines, ...[...heard, ack].map((message) => `message ${sorted(Object.entries(inEpoch(message)))}`)]
}

const byText = (item) => [JSON.stringify(item), item]
