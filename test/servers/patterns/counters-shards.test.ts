import assert from 'node:assert/strict'
import { after, test } from 'node:test'
import { defineCounter } from '../../../src/write-behind/index.ts'
import { startApp } from '../../support/app.ts'
import { CLIENTS } from '../../support/clients.ts'
import { startSingle } from '../../support/topologies.ts'
import { until } from '../../support/wait.ts'

const { server, address, stop } = await startSingle()
after(stop)

const IDS = Array.from({ length: 20_000 }, (_, id) => `${id}`)
const shardsOf = (name) => [0, 1, 2, 3].map((shard) => `unstale:(counter) ${name}#${shard}`)

async function startCounter(t, name, options = {}) {
  const app = await startApp(t, CLIENTS[0], address, { load: (id) => id }, { storeTimeout: '30s' })
  const flushed = []
  const counter = defineCounter(app.cache, name, {
    flush: ({ increments }) => flushed.push(...increments.map(({ id, by }) => `${id}+${by}`)),
    load: async () => ({ total: 0, applied: [] }),
    flushEvery: false,
    ...options,
  })
  return { ...app, counter, flushed }
}

/** Of a script: its hash, the count of keys, the shard, the stamp, a flusher or batch, the cursor and any others. */
const ARGUMENTS = { take: 8, drop: 6 }
const CURSOR = 5

/** Changes the cursor of the first call for a later page. */
function spoilCursor(t, { client }, script, spoil) {
  const send = client.sendCommand.bind(client)
  const strike = t.mock.fn(spoil)
  client.sendCommand = (command) => {
    const { args } = command
    const isLaterPage = args.length === ARGUMENTS[script] && `${args[2]}`.includes('(counter)') && args[CURSOR] > 0
    if (isLaterPage && strike.mock.callCount() === 0) args[CURSOR] = strike()
    return send(command)
  }
  return strike.mock
}

async function storedAmounts(name) {
  const fields = await Promise.all(shardsOf(name).map((key) => server.command('HKEYS', key)))
  return fields.flat().filter((field) => field.includes('|')).length
}

test('a batch whose pages leave fields out, as across a failover, is read again', async (t) => {
  const app = await startCounter(t, 'skipped')
  await Promise.all(IDS.map((id) => app.counter.increment(id)))
  // The last bucket of any table.
  const strike = spoilCursor(t, app, 'take', () => `${2 ** 32 - 1}`)
  await app.counter.flush()
  assert.equal(strike.callCount(), 1)
  assert.deepEqual(app.flushed.sort(), IDS.map((id) => `${id}+1`).sort())
  assert.equal(await storedAmounts('skipped'), 0)
})

test('what an interrupted drop leaves counts for nothing, and the next drop removes it', async (t) => {
  const app = await startCounter(t, 'interrupted')
  const { counter, flushed } = app
  await Promise.all(IDS.map((id) => counter.increment(id)))
  spoilCursor(t, app, 'drop', () => 'broken')
  await assert.rejects(counter.flush(), { code: 'STORE_UNAVAILABLE' })
  assert.ok((await storedAmounts('interrupted')) > 0)
  assert.equal((await counter.backlog()).ids, 0)
  await Promise.all(IDS.map((id) => counter.increment(id, 2)))
  await counter.flush()
  assert.deepEqual(flushed.sort(), IDS.flatMap((id) => [`${id}+1`, `${id}+2`]).sort())
  assert.equal(await storedAmounts('interrupted'), 0)
})

for (const [name, code, command] of [
  ['later', 'LATER_FORMAT', ['HSET', 'state', '{"format":2}']],
  ['mistyped', 'STORE_UNAVAILABLE', ['SET', 'text']],
]) {
  test(`a ${name} shard fails its counter, is reported once, and leaves collections alone`, async (t) => {
    for (const key of shardsOf(name)) await server.command(command[0], key, ...command.slice(1))
    const { cache, client, counter, errors, rows, cached } = await startCounter(t, name, { flushEvery: 5 })
    const sent = t.mock.method(client, 'sendCommand')
    await cached(1, 1)
    for (const call of [() => counter.increment(1), () => counter.get(1), counter.flush, counter.backlog])
      await assert.rejects(call, { code })
    await until(() => sent.mock.calls.filter(({ arguments: [{ args }] }) => args[2] === shardsOf(name)[0]).length > 10)
    const { loads } = cache.stats().rows
    await rows.get(1)
    assert.deepEqual([cache.health().breaker, cache.stats().rows.loads], ['closed', loads])
    assert.deepEqual(
      errors.map((error) => error.code),
      [code],
    )
  })
}

test('increment adds 1 when it is the callback of map or forEach', async (t) => {
  const { counter, flushed } = await startCounter(t, 'mapped')
  await Promise.all([7, 8, 9].map(counter.increment))
  await counter.flush()
  assert.deepEqual(flushed.sort(), ['7+1', '8+1', '9+1'])
})
