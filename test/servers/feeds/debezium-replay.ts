/** Judges the feed on the events that Debezium sent for `debezium-cases.ts`, live in the rig or from its recording. */
import assert from 'node:assert/strict'
import { debeziumFeed } from '../../../src/feeds/debezium/index.ts'
import { createCache, memoryStore } from '../../../src/index.ts'

export const RECORDING = new URL('debezium-recording.json.gz', import.meta.url)

/** As the converter writes it with `schemas.enable=false`. Parsing it would round its numbers. */
const withoutSchema = (text) => text?.slice(text.lastIndexOf(',"payload":') + ',"payload":'.length, -1) ?? null

/** `database` is `{ postgres }`, `{ mysql }` or nothing. Returns how many cases it checked. */
async function checkCases(cases, records, { database, hasSchemas, label }) {
  // With neither, nothing shows that a count of milliseconds was cut from microseconds.
  const isHidden = ({ table }) => table === 'micros' && label === 'lossy' && !hasSchemas
  const wanted = cases.filter((one) => database || !(one.needsDatabase || isHidden(one)))
  const errors = []
  const cache = createCache({ store: memoryStore(), onError: (error) => errors.push(error.message) })
  let loads = 0
  const collections = wanted.map(({ table, id, key, columns }) =>
    cache.define(table, { load: () => ++loads, ttl: '1h', key, maxLag: false, dependsOn: [{ table, id, columns }] }),
  )
  const types = Object.fromEntries(wanted.flatMap(({ table, type }) => (type ? [[table, { k: type }]] : [])))
  const feed = debeziumFeed(cache, { ...database, types, repeatAfter: false })
  const idsOf = ({ ends, other = 'other' }) => [...ends, other]
  const readAll = () => Promise.all(wanted.map((one, at) => collections[at].getMany(idsOf(one))))
  const before = await readAll()
  const bare = ({ key, value }) => ({ key: withoutSchema(key), value: withoutSchema(value) })
  await feed.handleBatch(hasSchemas ? records : records.map(bare))
  const after = await readAll()
  await cache.close()

  const wrong = wanted.flatMap((one, at) => {
    const kept = idsOf(one).map((_, index) => before[at][index] === after[at][index])
    const isOtherKept = kept.pop()
    const isExplained = errors.some((message) => message.includes(` of ${one.table} `))
    const mustKeep = one.keeps === 'always' || (one.keeps === 'database' && database)
    return [
      ...one.ends.filter((_, index) => kept[index]).map((id) => `${one.table} still serves ${id}`),
      ...(mustKeep && !isOtherKept ? [`${one.table} was cleared`] : []),
      ...(isOtherKept || isExplained || one.keeps === 'cleared' ? [] : [`${one.table} was cleared without a word`]),
    ]
  })
  assert.deepEqual(wrong, [], `${label}, schemas ${hasSchemas}, database ${Boolean(database)}: ${wrong.join('; ')}`)
  assert.equal(new Set(errors).size, errors.length)
  return wanted.length
}

export async function checkEveryWay(cases, records, database, label) {
  let checked = 0
  for (const hasSchemas of [true, false]) {
    for (const asked of [database, undefined]) {
      checked += await checkCases(cases, records, { database: asked, hasSchemas, label })
    }
  }
  return checked
}
