// Sends the store calls of random schedules to a real Redis, in order, and holds it to the memory store's answers.
import assert from 'node:assert/strict'
import { after, test } from 'node:test'
import { Redis } from 'ioredis'
import { EVERYTHING, LOGS, OLD_RECORDS } from '../../../src/check/simulation/server.ts'
import { redisStore } from '../../../src/stores/redis/index.ts'
import { startRedis } from '../../support/redis.ts'
import { STRETCH, stretch } from '../../support/stretch.ts'
import { runAtRandom } from '../../unit/check/random-runs.ts'
import { SHIPPED } from '../../unit/check/scenarios/index.ts'

const SCHEDULES = 10
/** Nothing runs out on Redis, whose times are stretched, so a schedule is replayed only this far on its own clock. */
const SHORT_MS = 500
/** Each store makes these up for itself. They must still correspond one to one. */
const NAMES = new Set(['token', 'rejected', 'awaited', 'ticket', 'tickets', 'epoch', 'id'])
const DURATIONS = new Set(['leaseMs', 'ttlMs', 'keepMs'])
const UNCOMPARED = new Set(['ttlMs', 'leftMs', 'ageMs', 'now', 'unknownHoldersMs', 'ended', 'shard', 'placements'])

stretch()
const server = await startRedis()
const client = new Redis(server.url)
after(() => {
  client.disconnect()
  return server.stop()
})

const isStructure = (value) => typeof value === 'object' && value !== null && !Buffer.isBuffer(value)

function translated(value, names, member) {
  if (DURATIONS.has(member)) return value * STRETCH
  if (Array.isArray(value)) return value.map((item) => translated(item, names, member))
  if (!isStructure(value)) return NAMES.has(member) || typeof value === 'string' ? (names.get(value) ?? value) : value
  return Object.fromEntries(Object.entries(value).map(([name, part]) => [name, translated(part, names, name)]))
}

function assertSame(real, simulated, names, path, member) {
  if (member === 'tickets' && Array.isArray(real) && !simulated) assert.deepEqual(real.filter(Boolean), [], path)
  else if (isStructure(simulated)) {
    for (const name of new Set([...Object.keys(simulated), ...Object.keys(real ?? {})])) {
      const inner = Array.isArray(simulated) ? member : name
      if (!UNCOMPARED.has(name)) assertSame(real?.[name], simulated[name], names, `${path}.${name}`, inner)
    }
  } else if (NAMES.has(member) && simulated !== undefined && !names.has(simulated)) {
    assert(real !== undefined && ![...names.values()].includes(real), `${path} is not a new name`)
    names.set(simulated, real)
  } else assert.deepEqual(real, translated(simulated, names, member), `${path}: ${real} on Redis, not ${simulated}`)
}

/** A version has to differ only from the others of its tag, so each becomes its place among those. */
function numberingVersions() {
  const byTag = new Map()
  const place = (tag, version) => {
    const known = byTag.get(tag) ?? byTag.set(tag, [0]).get(tag)
    return known.includes(version) ? known.indexOf(version) : known.push(version) - 1
  }
  return (reply, [, tags]) =>
    reply?.versions ? { ...reply, versions: tags.map((tag, at) => place(tag.tag ?? tag, reply.versions[at])) } : reply
}

const lose = (what) => (what === EVERYTHING ? client.flushall() : client.del(what === LOGS ? 'unstale:#log' : what))

/** Returns how many answers were compared. */
async function replay(events, session) {
  await client.flushall()
  const names = new Map()
  const [onRedis, inMemory] = [numberingVersions(), numberingVersions()]
  let compared = 0
  for (const { lost, call, args, result, at } of events) {
    if (lost === OLD_RECORDS || at > SHORT_MS) break
    if (lost) await lose(lost)
    else if (call !== 'listen') {
      const sent = translated(args, names)
      // These two take the length of a lease as their last argument.
      if (call === 'renew' || call === 'takeCounts') sent.push(sent.pop() * STRETCH)
      const real = await session[call](...sent)
      const path = `${events.map((event) => event.call ?? event.lost)}: ${call} ${++compared}`
      assertSame(onRedis(real, args), inMemory(result, args), names, path)
    }
  }
  return compared
}

for (const name of [
  ...['two-by-two', 'write-fault', 'invalidate-fault', 'guarded-tags', 'tags-fault', 'clear', 'shapes'],
  ...['write-through-race', 'row-version', 'write-through-fault', 'tombstone', 'counter-fault'],
  ...['nested-fault', 'nested-deep', 'nested-near', 'split-fault', 'near-late-hold', 'near-late-leave', 'near-fault'],
]) {
  test(`Redis answers as the memory store does: ${name}`, async (t) => {
    const session = redisStore(client).open('unstale', assert.ifError)
    t.after(() => session.close())
    await session.prepare()
    let compared = 0
    const schedules = []
    await runAtRandom(
      SHIPPED.find((scenario) => scenario.name === name),
      { maxRuns: SCHEDULES, isEnough: (events) => void schedules.push(events) },
    )
    for (const events of schedules) compared += await replay(events, session)
    t.diagnostic(`${compared} answers compared`)
    assert(compared > SCHEDULES)
  })
}
