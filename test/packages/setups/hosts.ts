/** What the docs of hosted databases ask of a client, on a local server. */
import assert from 'node:assert/strict'
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { describe, test } from 'node:test'
import { installTriggers } from '../../../src/sql/index.ts'
import { DRIVERS } from '../../servers/sql/drivers.ts'
import { BLOG, pg, startStages } from '../../servers/sql/stage.ts'
import { until } from '../../support/wait.ts'

const stage = await startStages()
const NAME = 'SELECT name FROM users WHERE id = $1'

// As on Supabase, the owner is no superuser, and the REST API logs in as one role and writes as another.
await stage.postgres.query(`CREATE ROLE owner LOGIN BYPASSRLS; CREATE ROLE authenticated NOINHERIT;
  CREATE ROLE authenticator LOGIN NOINHERIT; GRANT authenticated TO authenticator, owner`)
const SUPABASE = `CREATE SCHEMA auth; GRANT USAGE ON SCHEMA auth TO PUBLIC; GRANT ALL ON SCHEMA public TO owner;
  CREATE FUNCTION auth.uid() RETURNS uuid LANGUAGE sql STABLE AS $$
    SELECT coalesce(nullif(current_setting('request.jwt.claim.sub', true), ''),
      nullif(current_setting('request.jwt.claims', true), '')::jsonb ->> 'sub')::uuid $$;
  CREATE TABLE notes (id int PRIMARY KEY, author uuid, body text); ALTER TABLE notes OWNER TO owner;
  ALTER TABLE notes ENABLE ROW LEVEL SECURITY; GRANT ALL ON notes TO authenticated;
  CREATE POLICY own ON notes TO authenticated USING (author = (SELECT auth.uid()))`
const [ADA, BOB] = ['1', '2'].map((digit) => digit.repeat(32))

async function asUser(client, sub, text, values) {
  await client.query('BEGIN')
  await client.query("SELECT set_config('request.jwt.claims', $1, true)", [JSON.stringify({ sub })])
  await client.query('SET LOCAL ROLE authenticated')
  const { rows } = await client.query(text, values)
  await client.query('COMMIT')
  return rows.map(({ body }) => body)
}

describe('hosts', { concurrency: true }, () => {
  for (const through of Object.keys(DRIVERS)) {
    test(`${through}: Supabase's roles and policies, and writes as its REST API makes them`, async (t) => {
      const { plain, url, name, cache, connect, instance } = await stage(t, SUPABASE, {
        through,
        install: false,
        maxLag: 0,
      })
      const urlOf = (role) => url.replace('postgres@', `${role}@`)
      await plain.query(`GRANT CREATE ON DATABASE ${name} TO owner`)
      await installTriggers(cache, { connection: urlOf('owner') })
      const other = instance()
      const [client, api] = [await other.client(urlOf('owner')), await connect(pg.Client, urlOf('authenticator'))]
      const notesOf = (sub) => asUser(client, sub, 'SELECT body FROM notes WHERE id > $1', [0])
      for (const sub of [ADA, BOB]) await until(() => other.hits(() => notesOf(sub)))
      await asUser(api, ADA, "INSERT INTO notes VALUES (1, auth.uid(), 'hers')", [])
      assert.deepEqual([await notesOf(ADA), await notesOf(BOB)], [['hers'], []])
      await until(() => other.hits(async () => assert.deepEqual(await notesOf(ADA), ['hers'])))
    })

    test(`${through}: an idle application leaves the database alone, and is fresh when it comes back`, async (t) => {
      const { plain, warm, same, name } = await stage(t, BLOG, { through })
      const own = `SELECT FROM pg_stat_activity WHERE datname = '${name}' AND application_name = 'unstale'`
      await warm(NAME, [1])
      assert.equal((await plain.query(own)).rowCount, 1)
      await until(async () => (await plain.query(own)).rowCount === 0, 90_000)
      await plain.query("UPDATE users SET name = 'later' WHERE id = 1")
      assert.deepEqual(await same(NAME, [1]), [{ name: 'later' }])
    })

    test(`${through}: a frozen process stops no write, and serves nothing old when it wakes`, async (t) => {
      const { client, url, name, cleanUp } = await stage(t, BLOG, { through })
      const script = new URL('reader-process.ts', import.meta.url)
      const reader = fork(script, [through, url, stage.redis.url, name], { execArgv: ['--import', 'tsx'] })
      cleanUp(() => reader.kill('SIGKILL'))
      const read = async () => reader.send('read') && (await once(reader, 'message'))[0]
      // Only then does it rely on the writer to tell it, so that the write must wait until its trust has run out.
      await until(async () => (await read()).isAtOnce)
      reader.kill('SIGSTOP')
      const startedAt = performance.now()
      await client.query("UPDATE users SET name = 'meanwhile' WHERE id = 1")
      t.diagnostic(`The write took ${Math.round(performance.now() - startedAt)} ms, with a maxLag of 1,000 ms.`)
      const first = read()
      reader.kill('SIGCONT')
      assert.equal((await first).name, 'meanwhile')
    })
  }
})
