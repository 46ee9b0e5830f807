/** Runs the awkward keys of `debezium-cases.ts` through a connector for each encoding, and can record the events. */
import { existsSync, readFileSync, writeFileSync } from 'node:fs'
import { gunzipSync, gzipSync } from 'node:zlib'
import { CASES, ENCODINGS } from '../servers/feeds/debezium-cases.ts'
import { checkEveryWay, RECORDING } from '../servers/feeds/debezium-replay.ts'
import { until } from '../support/wait.ts'
import type { Stage } from './stage.ts'

export async function runCases(stage: Stage, isRecording: boolean): Promise<void> {
  const { kind, database } = stage
  if (kind === 'postgres') await database.query('CREATE EXTENSION citext')
  for (const { create } of CASES[kind]) await database.query(create)
  await database.query('CREATE TABLE milestones (name varchar(10) PRIMARY KEY)')
  const names = Object.keys(ENCODINGS)
  for (const name of names) {
    await stage.startConnector(name, {
      ...stage.including('.*'),
      'key.converter.schemas.enable': 'true',
      'value.converter.schemas.enable': 'true',
      'notification.enabled.channels': 'sink',
      'notification.sink.topic.name': 'notifications',
      'provide.transaction.metadata': 'true',
      'heartbeat.interval.ms': 2_000,
      ...ENCODINGS[name],
    })
  }
  await database.query("INSERT INTO milestones VALUES ('(start)')")
  for (const { change } of CASES[kind]) await database.query(change)
  await database.query("INSERT INTO milestones VALUES ('(end)')")

  const sent = Object.fromEntries(names.map((name) => [name, []]))
  const indexOf = (name, milestone) => sent[name].findIndex(({ value }) => value?.includes(`"name":"${milestone}"`))
  const consumer = stage.kafka.consumer({ groupId: 'cases' })
  await consumer.connect()
  await until(() => consumer.subscribe({ topics: names, fromBeginning: true }).then(() => true))
  await consumer.run({
    eachMessage: async ({ topic, message: { key, value } }) =>
      void sent[topic].push({ key: key && `${key}`, value: value && `${value}` }),
  })
  await until(() => names.every((name) => indexOf(name, '(end)') >= 0))
  await consumer.disconnect()

  const answers = {}
  const recorder = {
    async query(sql, values) {
      const result = await database.pool.query(sql, values)
      if (Array.isArray(result[0])) answers[JSON.stringify([sql, values])] = result[0]
      return result
    },
  }
  const events = {}
  let checked = 0
  for (const name of names) {
    // The tables' definitions, which MySQL's connector sends first, would clear the collections.
    events[name] = sent[name].filter(
      ({ value }, index) => index > indexOf(name, '(start)') || !value?.includes('"ddl":'),
    )
    const asked = kind === 'postgres' ? { postgres: database.pool } : { mysql: recorder }
    checked += await checkEveryWay(CASES[kind], events[name], asked, name)
    await stage.connect.remove(name)
  }
  console.log(`${kind}: ${checked} combinations of key, encoding, schema and pool ended the right entries`)
  if (!isRecording) return
  const others = existsSync(RECORDING) ? JSON.parse(`${gunzipSync(readFileSync(RECORDING))}`) : {}
  writeFileSync(RECORDING, gzipSync(JSON.stringify({ ...others, [kind]: { events, answers } })))
}
