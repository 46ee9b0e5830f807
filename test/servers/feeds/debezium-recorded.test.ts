import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { after, test } from 'node:test'
import { gunzipSync } from 'node:zlib'
import pg from 'pg'
import { startPostgres } from '../../support/postgres.ts'
import { CASES, ENCODINGS } from './debezium-cases.ts'
import { checkEveryWay, RECORDING } from './debezium-replay.ts'

const recording = JSON.parse(`${gunzipSync(readFileSync(RECORDING))}`)
const server = await startPostgres()
const pool = new pg.Pool({ connectionString: server.url })
after(() => pool.end().then(server.stop))
await pool.query(['CREATE EXTENSION citext', ...CASES.postgres.map(({ create }) => create)].join(';'))
// The recorded transactions must lie in this server's past.
await pool.query('DO $$ BEGIN FOR i IN 1..2000 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$')

/** What MySQL's catalog answered in the rig. */
const recordedMysql = {
  async query(sql, values) {
    const rows = sql.startsWith('INSERT') ? {} : recording.mysql.answers[JSON.stringify([sql, values])]
    assert.ok(rows, 'The query has changed: run "npm run rig -- --run cases --record".')
    return [rows]
  },
}

for (const [kind, database] of Object.entries({ postgres: { postgres: pool }, mysql: { mysql: recordedMysql } })) {
  for (const encoding of Object.keys(ENCODINGS)) {
    test(`Debezium's own events end the right entries: ${kind}, ${encoding}`, async () => {
      await checkEveryWay(CASES[kind], recording[kind].events[encoding], database, encoding)
    })
  }
}
