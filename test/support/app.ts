import assert from 'node:assert/strict'
import { createCache } from '../../src/index.ts'
import { redisStore } from '../../src/stores/redis/index.ts'
import { connect } from './clients.ts'
import { until } from './wait.ts'

/** Stops the servers when the test ends. */
export async function started(t, start) {
  const topology = await start
  t.after(topology.stop)
  return topology
}

/** Reads the id until the counter of that name rises, and gives the distinct answers. */
export async function untilHit(cache, collection, id, counter = 'hits') {
  const count = () => cache.stats()[collection.name][counter]
  const seen = new Set()
  await until(async () => {
    const before = count()
    seen.add(await collection.get(id))
    return count() > before
  })
  return [...seen]
}

/** An application process, as far as Redis can tell: its own client and cache, with the collection `rows`. */
export async function startApp(
  t,
  clientName,
  address,
  db,
  { client: clientOptions, rows: rowOptions, ...options } = {},
) {
  const { client, close } = await connect(clientName, address, clientOptions)
  const errors = []
  // The deadline is generous so that a busy machine does not look like an outage.
  const cache = createCache({
    store: redisStore(client),
    storeTimeout: '5s',
    onError: (e) => errors.push(e),
    ...options,
  })
  const rows = cache.define('rows', { load: db.load, ttl: '1h', tags: (id) => [`row:${id}`], ...rowOptions })
  t.after(async () => {
    const closing = cache.close().catch(() => {})
    await close()
    await Promise.race([closing, new Promise((resolve) => setTimeout(resolve, 100))])
  })
  /** Reads until a read is a hit (a near one, if the collection has that), checking every answer on the way. */
  const cached = async (id, expected) => {
    const seen = await untilHit(cache, rows, id, rowOptions?.near ? 'nearHits' : 'hits').catch((cause) =>
      assert.fail(new Error(`${clientName} never hit: ${errors.at(-1)?.message}`, { cause })),
    )
    assert.deepEqual(seen, [expected], clientName)
  }
  return { client, cache, rows, errors, cached }
}

export const WAYS_TO_CHANGE = {
  invalidate: ({ rows }, id, commit) => commit() ?? rows.invalidate(id),
  write: ({ rows }, id, commit) => rows.write(id, commit),
  tag: ({ cache }, id, commit) => commit() ?? cache.invalidateTags([`row:${id}`]),
  guardTags: ({ cache }, id, commit) => cache.write((write) => write.guardTags([`row:${id}`]).then(commit)),
  clear: ({ rows }, _id, commit) => commit() ?? rows.clear(),
}
