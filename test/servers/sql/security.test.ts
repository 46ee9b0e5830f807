// Row-level security. Each read is compared with that of a plain connection which has been sent the same statements.
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { pg, startStages, total } from './stage.ts'

const stage = await startStages()
await stage.postgres.query(`CREATE ROLE anon; CREATE ROLE member; CREATE ROLE service BYPASSRLS;
  CREATE ROLE gateway LOGIN NOINHERIT IN ROLE anon, member, service`)

const DOCS = `CREATE TABLE docs (id int PRIMARY KEY, tenant text, body text);
  INSERT INTO docs VALUES (1, 'ada', 'A'), (2, 'bob', 'B'), (3, '', 'blank'), (4, NULL, 'none');
  CREATE TABLE jobs (id int); GRANT ALL ON docs, jobs TO PUBLIC; ALTER TABLE docs ENABLE ROW LEVEL SECURITY`
const OWN_DOCS = `${DOCS}; CREATE POLICY own ON docs USING (tenant = current_setting('app.tenant', true))`
const READ = 'SELECT body FROM docs ORDER BY id'
const bodies = (rows) => rows?.map(({ body }) => body).join()

/** `request` runs a read in a transaction that begins with `setUp`, and says what it gave and whether it was a hit. */
function requestsOf({ same, driver }) {
  async function request(setUp, read = READ) {
    await same('BEGIN')
    for (const statement of setUp) await same(...[statement].flat())
    const before = total(driver, 'hits')
    const rows = await same(read)
    const isHit = total(driver, 'hits') > before
    await same('COMMIT')
    return { seen: bodies(rows), isHit }
  }
  /** Takes the callers in turn until each is served its own rows from the cache. */
  async function serves(callers, read = READ) {
    // The statistics of an earlier change of roles may arrive late, and invalidate every result once more.
    for (let round = 1, areHits = false; round <= 4 || !areHits; round++) {
      assert.ok(round <= 8, `Never hits: ${JSON.stringify(callers)}`)
      areHits = true
      for (const [setUp, seen] of callers) {
        const answer = await request(setUp, read)
        assert.equal(answer.seen, seen, JSON.stringify(setUp))
        areHits &&= answer.isHit
      }
    }
  }
  return { request, serves }
}

test('claims as PostGraphile 4 and 5 and Supabase set them, for a login that may only change its role', async (t) => {
  const app = await stage(
    t,
    `${DOCS}; CREATE SCHEMA auth; GRANT USAGE ON SCHEMA auth TO PUBLIC;
    CREATE FUNCTION auth.uid() RETURNS text LANGUAGE sql STABLE AS $$ SELECT coalesce(
      nullif(current_setting('jwt.claims.sub', true), ''),
      nullif(current_setting('request.jwt.claims', true), '')::jsonb ->> 'sub') $$;
    CREATE TABLE shares (doc int, reader text); CREATE INDEX ON shares (reader);
    CREATE FUNCTION auth.shared() RETURNS SETOF int LANGUAGE sql STABLE SECURITY DEFINER SET search_path = public
      AS 'SELECT doc FROM shares WHERE reader = auth.uid()';
    CREATE POLICY own ON docs TO member USING (tenant = (SELECT auth.uid()) OR id IN (SELECT auth.shared()))`,
  )
  const url = app.url.replace('postgres@', 'gateway@')
  const { driver, client } = app.instance()
  const [cached, plain] = [await client(url), await app.connect(pg.Client, url)]
  async function same(text, values) {
    const { rows } = await cached.query(text, values)
    assert.deepEqual(rows, (await plain.query(text, values)).rows)
    return rows
  }
  await app.warm(READ)
  const { serves } = requestsOf({ same, driver })
  const styles = [
    (role, sub) => [
      ['select set_config($1, $2, true), set_config($3, $4, true)', ['role', role, 'jwt.claims.sub', sub]],
    ],
    (role, sub) => [
      [
        'select set_config(el->>0, el->>1, true) from json_array_elements($1::json) el',
        [JSON.stringify(Object.entries({ role, 'jwt.claims.sub': sub }))],
      ],
    ],
    (role, sub) => [
      ["select set_config('request.jwt.claims', $1, true)", [JSON.stringify({ sub })]],
      `set local role ${role}`,
    ],
  ]
  const callers = (ofBob) =>
    styles.flatMap((style) => [
      [style('member', 'ada'), 'A'],
      [style('member', 'bob'), ofBob],
      [style('anon', 'ada'), ''],
      [style('service', 'ada'), 'A,B,blank,none'],
    ])
  await serves(callers('B'))
  await cached.query("SET ROLE service; UPDATE docs SET tenant = 'bob' WHERE id = 4; RESET ROLE")
  await serves(callers('B,none'))
  await app.client.query("INSERT INTO shares VALUES (1, 'bob')")
  await serves(callers('A,B,none'))
})

test('a setting that was never set is null, and one that a transaction has set is empty afterwards', async (t) => {
  const app = await stage(
    t,
    `${DOCS}; CREATE POLICY own ON docs USING (tenant IS NOT DISTINCT FROM current_setting('app.tenant', true))`,
  )
  const { same, warm, both } = app
  await both('SET ROLE member')
  await warm(READ)
  assert.equal(bodies(await same(READ)), 'none')
  await requestsOf(app).serves([[["SET LOCAL app.tenant = 'ada'"], 'A']])
  assert.equal(bodies(await same(READ)), 'blank')
  await warm(READ)

  // The same request on a new connection of the same process, where it could be answered without the server.
  const fresh = await app.connect(app.driver.Client)
  await fresh.query('SET ROLE member')
  assert.equal(bodies((await fresh.query(READ)).rows), 'none')
  for (let round = 0; round < 2; round++) {
    for (const text of ['BEGIN', "SET LOCAL app.tenant = 'ada'", READ, 'COMMIT']) await fresh.query(text)
    assert.equal(bodies((await fresh.query(READ)).rows), 'blank')
  }
})

test('every way to change the claims is noticed', async (t) => {
  const app = await stage(
    t,
    `${OWN_DOCS}; CREATE FUNCTION hidden() RETURNS text LANGUAGE plpgsql AS $$ BEGIN SET app.tenant = 'bob'; RETURN ''; END $$;
    CREATE FUNCTION shown() RETURNS text LANGUAGE sql AS $$ SELECT set_config('app.tenant', 'bob', false) $$;
    CREATE FUNCTION on_job() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM hidden(); RETURN NULL; END $$;
    CREATE CONSTRAINT TRIGGER on_job AFTER INSERT ON jobs INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION on_job();
    CREATE VIEW switch AS SELECT shown(); GRANT SELECT ON switch TO member;
    CREATE DOMAIN switching AS int CHECK (hidden() = '')`,
  )
  const { same, warm, both } = app
  await both('SET ROLE member')
  await both('PREPARE takes(text) AS SELECT $1')
  for (const change of [
    ['SELECT hidden()'],
    ['SELECT shown() FROM docs'],
    ['TABLE switch'],
    ['SELECT 1::switching'],
    ['INSERT INTO jobs VALUES (1)'],
    ['BEGIN', 'INSERT INTO jobs VALUES (1)', 'COMMIT'],
    ['DO $$ BEGIN PERFORM hidden(); END $$'],
    ['EXPLAIN (COSTS OFF) EXECUTE takes(hidden())'],
    ['BEGIN', 'SET LOCAL "APP".Tenant TO bob'],
    ['BEGIN', 'SAVEPOINT s', "SET LOCAL app.tenant = 'bob'", 'RELEASE s'],
    ['BEGIN', "SET LOCAL app.tenant = 'eve'", "SET app.tenant = 'bob'", 'COMMIT'],
    ['BEGIN', "SELECT set_config('app.' || 'tenant', 'bob', true)"],
    // These two have one shape, and only the first is planned as a read.
    ["SELECT set_config('app.other', 5::text, true)", 'BEGIN', "SELECT set_config('app.tenant', 'bob'::text, true)"],
  ]) {
    await both("SET app.tenant = 'ada'")
    await warm(READ)
    for (const text of change) await both(text)
    assert.equal(bodies(await same(READ)), 'B', change.join('; '))
    await both('ROLLBACK')
  }
})

test('a function that has just come to change the claims', async (t) => {
  const define = (body) => `CREATE OR REPLACE FUNCTION public.greet() RETURNS text RETURN ${body}`
  const app = await stage(t, `${OWN_DOCS}; ${define("'hello'")}`)
  const { both, same, warm } = app
  const admin = await app.connect(app.driver.Client)
  await both("SET ROLE member; SET app.tenant = 'ada'")
  await warm(READ)
  await both('SELECT greet()')
  await admin.query(define("set_config('app.tenant', 'bob', false)"))
  await both('SELECT greet()')
  assert.equal(bodies(await same(READ)), 'B')
})

test("a write that changes the search path with no function of the user's", async (t) => {
  const become = "set_config('search_path', 'bob', false) IS NOT NULL"
  const { both, same, warm, client } = await stage(
    t,
    `CREATE TABLE public.jobs (id int, done boolean);
    ${['ada', 'bob'].map((name) => `CREATE SCHEMA ${name}; CREATE TABLE ${name}.docs AS SELECT 1 id, '${name}' body`).join(';')}`,
  )
  const insert = 'INSERT INTO public.jobs VALUES (1)'
  for (const [add, write, drop] of [
    ['', "UPDATE pg_settings SET setting = 'bob' WHERE name = 'search_path'", ''],
    [
      `ALTER TABLE public.jobs ALTER done SET DEFAULT (${become})`,
      insert,
      'ALTER TABLE public.jobs ALTER done DROP DEFAULT',
    ],
    [
      `ALTER TABLE public.jobs ADD CONSTRAINT c CHECK (${become}) NOT VALID`,
      insert,
      'ALTER TABLE public.jobs DROP CONSTRAINT c',
    ],
    [`CREATE RULE r AS ON INSERT TO public.jobs DO ALSO SELECT ${become}`, insert, 'DROP RULE r ON public.jobs'],
  ]) {
    await client.query(add)
    await both('SET search_path = ada')
    await warm(READ)
    await both(write)
    assert.equal(bodies(await same(READ)), 'bob', add || write)
    await client.query(drop)
  }
})

test('settings whose names differ only in the case of a letter outside ASCII', async (t) => {
  const app = await stage(t, `${DOCS}; CREATE POLICY own ON docs USING (tenant = current_setting('app.Équipe', true))`)
  await app.both('SET ROLE member')
  for (const [tenant, seen] of [
    ['ada', 'A'],
    ['bob', 'B'],
  ]) {
    await app.both(`SET app."Équipe" = '${tenant}'`)
    await app.warm(READ)
    assert.equal(bodies(await app.same(READ)), seen)
  }
  await requestsOf(app).serves([
    [[`SET LOCAL app."Équipe" = 'ada'`], 'A'],
    [[`SET LOCAL app."équipe" = 'ada'`], 'B'],
  ])
})

test('a policy that comes to apply to a role, by a change of roles alone', async (t) => {
  const app = await stage(
    t,
    `${DOCS}; CREATE ROLE readers; CREATE ROLE joiner; CREATE ROLE demoted BYPASSRLS IN ROLE readers;
    CREATE ROLE first; CREATE ROLE second; CREATE ROLE owners; CREATE ROLE heir IN ROLE owners, readers;
    ALTER TABLE docs OWNER TO owners;
    CREATE POLICY own ON docs TO readers, second USING (tenant = current_setting('app.tenant', true));
    CREATE POLICY fixed ON docs TO first USING (id = 4)`,
  )
  const { serves } = requestsOf(app)
  await app.warm(READ)
  for (const [role, before, change] of [
    ['joiner', '', 'GRANT readers TO joiner'],
    ['demoted', 'A,B,blank,none', 'ALTER ROLE demoted NOBYPASSRLS'],
    ['heir', 'A,B,blank,none', 'REVOKE owners FROM heir'],
    ['first', 'none', 'ALTER ROLE first RENAME TO third; ALTER ROLE second RENAME TO first'],
  ]) {
    const as = (tenant) => [`SET LOCAL ROLE ${role}`, `SET LOCAL app.tenant = '${tenant}'`]
    await serves([[as('ada'), before]])
    await app.client.query(change)
    await serves([
      [as('ada'), 'A'],
      [as('bob'), 'B'],
    ])
  }
})

test('what a role read while another program had briefly exempted it from policies is not kept', async (t) => {
  const app = await stage(
    t,
    `${DOCS}; CREATE ROLE exempted; CREATE POLICY own ON docs TO exempted USING (tenant = current_setting('app.tenant', true))`,
  )
  const { serves } = requestsOf(app)
  const as = (tenant) => ['SET LOCAL ROLE exempted', `SET LOCAL app.tenant = '${tenant}'`]
  await app.warm(READ)
  await serves([[as('ada'), 'A']])
  await app.plain.query('ALTER ROLE exempted BYPASSRLS')
  for (const text of ['BEGIN', ...as('bob')]) await app.client.query(text)
  await app.client.query(READ)
  await app.client.query('COMMIT')
  await app.plain.query('ALTER ROLE exempted NOBYPASSRLS')
  await serves([[as('bob'), 'B']])
})

test("a view shows its owner's rows, and a function its definer's", async (t) => {
  const app = await stage(
    t,
    `${DOCS}; CREATE POLICY own ON docs TO member USING (tenant = current_setting('app.tenant', true));
    CREATE VIEW members_docs AS TABLE docs; ALTER VIEW members_docs OWNER TO member; GRANT SELECT ON members_docs TO anon;
    CREATE FUNCTION members_rows() RETURNS SETOF docs STABLE SECURITY DEFINER SET search_path = public LANGUAGE sql
      BEGIN ATOMIC SELECT * FROM docs; END;
    ALTER FUNCTION members_rows OWNER TO member`,
  )
  const as = (tenant) => ['SET LOCAL ROLE anon', `SET LOCAL app.tenant = '${tenant}'`]
  await app.warm(READ)
  for (const source of ['members_docs', 'members_rows()']) {
    const callers = [
      [as('ada'), 'A'],
      [as('bob'), 'B'],
    ]
    await requestsOf(app).serves(callers, `SELECT body FROM ${source}`)
  }
})

test('a policy that cannot be seen into passes through', async (t) => {
  const { both, neverHits, warm, client } = await stage(
    t,
    `${DOCS}; CREATE POLICY own ON docs USING (true);
    CREATE FUNCTION opaque() RETURNS text STABLE LANGUAGE plpgsql AS $$ BEGIN RETURN current_setting('app.tenant'); END $$;
    CREATE FUNCTION named(text) RETURNS text STABLE RETURN current_setting($1);
    CREATE FUNCTION fixed() RETURNS text STABLE SET app.tenant = 'bob' RETURN current_setting('app.tenant');
    CREATE FUNCTION pathless() RETURNS text STABLE SECURITY DEFINER RETURN 'ada'`,
  )
  await both("SET app.tenant = 'ada'")
  const tenants = ['opaque()', "named('app.tenant')", 'fixed()', 'pathless()', "current_setting('application_name')"]
  for (const tenant of [...tenants, 'inet_client_addr()::text', "'ada'"]) {
    await client.query(`RESET ROLE; ALTER POLICY own ON docs USING (tenant = ${tenant})`)
    await both('SET ROLE member')
    // A read that passes through sends no check, and so would keep the last policy's verdict.
    await warm('TABLE jobs')
    await (tenant === "'ada'" ? warm(READ) : neverHits(READ))
  }
})

test("a pool's concurrent requests each get their own tenant's rows", async (t) => {
  const { pool, warm, driver } = await stage(t, OWN_DOCS)
  await warm(READ)
  const shared = pool({ max: 3 })
  async function request(tenant) {
    const client = await shared.connect()
    await client.query('BEGIN')
    await client.query("SELECT set_config('role', 'member', true), set_config('app.tenant', $1, true)", [tenant])
    const { rows } = await client.query(READ)
    await client.query('COMMIT')
    client.release()
    return bodies(rows)
  }
  const before = total(driver, 'hits')
  const unrestricted = async () => bodies((await shared.query(READ)).rows)
  for (let round = 0; round < 20; round++) {
    assert.deepEqual(
      await Promise.all([request('ada'), unrestricted(), request('bob'), request('eve'), request('ada')]),
      ['A', 'A,B,blank,none', 'B', '', 'A'],
    )
  }
  assert.ok(total(driver, 'hits') - before > 50)
})
