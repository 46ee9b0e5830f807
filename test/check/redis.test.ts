// Sends the store calls of random schedules to a real Redis, in order, and holds it to the memory store's answers.
import assert from 'node:assert/strict'
import { after, test } from 'node:test'
import { Redis } from 'ioredis'
import { whileSearching } from '../../src/check/context.ts'
import { modelOf } from '../../src/check/model.ts'
import { planOf } from '../../src/check/scenario.ts'
import { searchAtRandom } from '../../src/check/search.ts'
import { BOARD, EVERYTHING } from '../../src/check/server.ts'
import { SHIPPED } from '../../src/check/shipped/index.ts'
import { redisStore } from '../../src/stores/redis/index.ts'
import { startRedis } from '../support/redis.ts'

const SCHEDULES = 25
/** Redis's clock is real, so a schedule is replayed only while neither clock has come near any expiry. */
const SHORT_MS = 500
/** Each store makes these up for itself. They must still correspond one to one. */
const NAMES = new Set(['token', 'rejected', 'awaited', 'ticket', 'tickets', 'epoch', 'id'])
const UNCOMPARED = new Set(['ttlMs', 'leftMs', 'ageMs', 'now', 'unknownHoldersMs', 'ended'])

const server = await startRedis()
const client = new Redis(server.url)
after(() => {
  client.disconnect()
  return server.stop()
})

const isStructure = (value) => typeof value === 'object' && value !== null && !Buffer.isBuffer(value)

function translated(value, names, member) {
  if (Array.isArray(value)) return value.map((item) => translated(item, names, member))
  if (!isStructure(value)) return NAMES.has(member) || typeof value === 'string' ? (names.get(value) ?? value) : value
  return Object.fromEntries(Object.entries(value).map(([name, part]) => [name, translated(part, names, name)]))
}

function assertSame(real, simulated, names, path, member) {
  if (isStructure(simulated)) {
    if (member === 'guards')
      return assert.deepEqual(
        real.map(([mark]) => mark),
        simulated.map(([mark]) => mark),
        path,
      )
    for (const name of new Set([...Object.keys(simulated), ...Object.keys(real ?? {})])) {
      const inner = Array.isArray(simulated) ? member : name
      if (!UNCOMPARED.has(name)) assertSame(real?.[name], simulated[name], names, `${path}.${name}`, inner)
    }
  } else if (NAMES.has(member) && simulated !== undefined && !names.has(simulated)) {
    assert(real !== undefined && ![...names.values()].includes(real), `${path} is not a new name`)
    names.set(simulated, real)
  } else assert.deepEqual(real, translated(simulated, names, member), `${path}: ${real} on Redis, not ${simulated}`)
}

async function recordSchedules(scenario) {
  const schedules = []
  const model = modelOf(planOf(scenario), new Set(), (event) => schedules.at(-1).push(event))
  const recording = () => {
    schedules.push([])
    return model()
  }
  await whileSearching(() => searchAtRandom(recording, 1, SCHEDULES, Infinity))
  return schedules
}

async function lose(what) {
  if (what === EVERYTHING) await client.flushall()
  else if (what !== BOARD) await client.del(what)
  else for (const key of await client.keys('*')) if (!/:row#/.test(key)) await client.del(key)
}

/** Returns how many answers were compared. */
async function replay(events, session) {
  await client.flushall()
  const names = new Map()
  const startedAt = performance.now()
  let compared = 0
  for (const { lost, call, args, result, at } of events) {
    if (lost) await lose(lost)
    else {
      const real = await session[call](...translated(args, names))
      if (Math.max(at, performance.now() - startedAt) > SHORT_MS) break
      assertSame(real, result, names, `${events.map((event) => event.call ?? event.lost)}: ${call} ${++compared}`)
    }
  }
  return compared
}

for (const name of [
  ...['two-by-two', 'write-fault', 'invalidate-fault', 'guarded-tags', 'tags-fault', 'clear', 'shapes'],
  ...['write-through-race', 'row-version', 'write-through-fault', 'tombstone', 'counter-fault'],
]) {
  test(`Redis answers as the memory store does: ${name}`, async (t) => {
    const session = redisStore(client).open('unstale', assert.ifError)
    t.after(() => session.close())
    let compared = 0
    for (const events of await recordSchedules(SHIPPED.find((scenario) => scenario.name === name))) {
      compared += await replay(events, session)
    }
    t.diagnostic(`${compared} answers compared`)
    assert(compared > SCHEDULES)
  })
}
