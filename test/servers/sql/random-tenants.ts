/** Seeded random policies, roles and functions, and requests that change who asks in every way. */
import { dice } from './dice.ts'

const ROLES = ['red', 'blue', 'boss']
const ALL_ROLES = [...ROLES, 'crew']
const TABLES = ['docs', 'notes']
const SETTINGS = ['app.tenant', 'app.tenant', 'jwt.claims.sub']

/** Roles outlive a schema. */
export const NEW_ROLES = `DROP ROLE IF EXISTS ${ALL_ROLES}; ${ALL_ROLES.map((role) => `CREATE ROLE ${role}`).join(';')}`

export function randomTenants(seed: number) {
  const { below, pick, choose, maybe, some } = dice(seed)
  const tenant = () => pick(['red', 'blue', 'red', 'blue', ''])
  const row = () => `(${below(5)}, ${below(8) ? `'${tenant()}'` : 'NULL'}, ${below(3)})`

  const claim = () =>
    choose(
      () => `current_setting('${pick(SETTINGS)}', true)`,
      () => `coalesce(nullif(current_setting('${pick(SETTINGS)}', true), ''), current_user::text)`,
      () => `current_setting('${pick(SETTINGS)}')`,
      () => 'current_user::text',
    )
  const asker = () => choose(claim, () => pick(['who()', '(SELECT who())']))

  function routine(name) {
    const [result, body] = {
      who: () => ['text', `SELECT ${claim()}`],
      mine: () => ['SETOF int', `SELECT id FROM ${pick(['members', 'members', 'notes'])} WHERE tenant = ${asker()}`],
    }[name]()
    const rights = pick(['', '', 'SECURITY DEFINER SET search_path = public', 'SET search_path = other, public'])
    const definition = choose(
      ...Array(4).fill(() => `LANGUAGE sql AS $$ ${body} $$`),
      ...Array(3).fill(() => `BEGIN ATOMIC ${body}; END`),
      () => `LANGUAGE plpgsql AS $$ BEGIN RETURN ${name === 'who' ? `(${body})` : `QUERY ${body}`}; END $$`,
    )
    return `CREATE OR REPLACE FUNCTION ${name}() RETURNS ${result} STABLE ${rights} ${definition};
      ALTER FUNCTION ${name} OWNER TO ${pick([...ROLES, 'postgres'])}`
  }

  function policy(table) {
    const condition = choose(
      () => `tenant = ${asker()}`,
      () => `tenant IS NOT DISTINCT FROM ${asker()}`,
      () => (table === 'docs' ? 'id IN (SELECT mine())' : `n = ${below(3)}`),
      () => `EXISTS (SELECT FROM members m WHERE m.id = ${table}.id AND m.tenant = ${asker()})`,
    )
    const name = `p${below(3)} ON ${table}`
    return `DROP POLICY IF EXISTS ${name}; CREATE POLICY ${name} ${maybe(6, () => 'AS RESTRICTIVE')}
      FOR ${pick(['ALL', 'SELECT'])} TO ${pick(['PUBLIC', 'PUBLIC', ...ALL_ROLES])} USING (${condition})`
  }

  const view =
    () => `CREATE OR REPLACE VIEW shown AS SELECT * FROM ${pick(TABLES)} ${maybe(3, () => `WHERE tenant = ${asker()}`)};
    ALTER VIEW shown OWNER TO ${pick([...ROLES, 'postgres'])}`

  const ofRoles = () =>
    choose(
      () => `GRANT ${pick(['crew', 'boss'])} TO ${pick(ROLES.slice(0, 2))}`,
      () => `REVOKE ${pick(['crew', 'boss'])} FROM ${pick(ROLES.slice(0, 2))}`,
      () => `ALTER ROLE ${pick(ROLES)} ${pick(['BYPASSRLS', 'NOBYPASSRLS', 'NOBYPASSRLS', 'INHERIT', 'NOINHERIT'])}`,
      () => 'ALTER ROLE red RENAME TO swapped; ALTER ROLE blue RENAME TO red; ALTER ROLE swapped RENAME TO blue',
    )

  const ddl = () =>
    choose(
      ofRoles,
      ofRoles,
      view,
      () => policy(pick(TABLES)),
      () => routine(pick(['who', 'mine'])),
      () => `ALTER TABLE ${pick(TABLES)} ${pick(['ENABLE', 'DISABLE', 'FORCE', 'NO FORCE'])} ROW LEVEL SECURITY`,
      () => `ALTER TABLE ${pick(TABLES)} OWNER TO ${pick(['boss', 'postgres'])}`,
      () =>
        pick([
          'REVOKE SELECT ON members FROM PUBLIC; GRANT SELECT ON members TO crew, red',
          'GRANT SELECT ON members TO PUBLIC',
        ]),
      () => `ALTER VIEW shown SET (security_invoker = ${pick(['true', 'false'])})`,
    )

  const assignment = () =>
    choose(
      () => ['role', pick([...ROLES, 'none'])],
      () => [pick(SETTINGS), tenant()],
      () => [pick(SETTINGS), tenant()],
      () => (below(3) ? ['role', pick(ROLES)] : ['search_path', pick(['other', 'public'])]),
    )

  /** In the ways that the cache understands. */
  function local([name, value]) {
    return choose(
      () => `SET LOCAL ${name} = '${value}'`,
      () => ({ text: 'SELECT set_config($1, $2, true)', values: [name, value] }),
      () => ({
        text: 'SELECT set_config(el->>0, el->>1, true) FROM json_array_elements($1::json) el',
        values: [JSON.stringify([[name, value]])],
      }),
    )
  }

  function unseen() {
    const [name, value] = assignment()
    const args = `'${name}', '${value}', ${pick(['true', 'false'])}`
    return pick([
      `SET ${name} = '${value}'`,
      `RESET ${name}`,
      `SELECT set_config(${args})`,
      `SELECT public.by_sql(${args})`,
      `SELECT public.by_plpgsql(${args})`,
      `INSERT INTO public.switches VALUES (${args})`,
      `INSERT INTO public.switches VALUES (${args})`,
      `SELECT 1; SET LOCAL ${name} = '${value}'`,
    ])
  }

  const reads = Array.from({ length: 5 }, () => {
    const source = pick([...TABLES, ...TABLES, 'shown'])
    return pick([
      `SELECT * FROM ${source}`,
      `SELECT ${pick(['id', 'n'])} FROM ${source} WHERE ${pick(['id', 'n'])} = ${below(3)}`,
      `SELECT d.n, m.tenant FROM ${source} d JOIN members m USING (id) WHERE d.n = ${below(3)}`,
      `SELECT count(*), ${asker()} FROM ${source}`,
      `SELECT n FROM ${source}, mine() WHERE id = mine`,
    ])
  })
  const read = () => ({ text: pick(reads), isRead: true })
  /** Few, so that they come again. */
  const callers = Array.from({ length: 4 }, () =>
    [['role', pick(ROLES)], [pick(SETTINGS), tenant()], ...(below(3) ? [] : [assignment()])].map(local),
  )

  function change() {
    const table = pick([...TABLES, 'members', 'other.docs'])
    return pick([
      `INSERT INTO ${table} VALUES ${row()}`,
      `DELETE FROM ${table} WHERE id = ${below(5)} AND n = ${below(3)}`,
      `UPDATE ${table} SET tenant = '${tenant()}' WHERE id = ${below(5)}`,
      `UPDATE ${table} SET ${pick(['id', 'n'])} = ${below(3)} WHERE id = ${below(5)}`,
    ])
  }

  function transaction() {
    const level = below(6) ? pick(['', 'READ ONLY']) : `ISOLATION LEVEL ${pick(['REPEATABLE READ', 'READ COMMITTED'])}`
    let end = pick(['COMMIT', 'COMMIT', 'ROLLBACK'])
    const interlude = () =>
      choose(
        () => [unseen()],
        () => [local(assignment())],
        () => [{ elsewhere: change() }],
        () => ['SAVEPOINT s', local(assignment()), read(), pick(['ROLLBACK TO s', 'RELEASE s'])],
        () => [pick(['SELECT 1/0', "SET LOCAL role = 'missing'", 'COMMIT AND CHAIN', 'BEGIN'])],
        () => {
          // Both connections make it, so neither may keep it.
          end = 'ROLLBACK'
          return [`INSERT INTO ${pick(['members', 'other.docs'])} VALUES ${row()}`]
        },
      )
    const middle = below(3) ? [] : interlude()
    return [`BEGIN ${level}`, ...pick(callers), read(), ...middle, ...some(2, read), end]
  }

  const table = (name) => `CREATE TABLE ${name} (id int, tenant text, n int); CREATE INDEX ON ${name} (id);
    CREATE INDEX ON ${name} (n); INSERT INTO ${name} VALUES ${[0, 1, 2, 3, 4, 5].map(row)}`
  const SWITCH = '(name text, value text, is_local boolean)'

  return {
    below,
    schema: () =>
      [
        'CREATE SCHEMA other; GRANT USAGE ON SCHEMA public, other TO PUBLIC',
        ...[...TABLES, 'members', 'other.docs', 'other.members'].map(table),
        routine('who'),
        routine('mine'),
        view(),
        ...TABLES.flatMap((name) => [`ALTER TABLE ${name} ENABLE ROW LEVEL SECURITY`, ...some(3, () => policy(name))]),
        ...some(3, ofRoles),
        `CREATE TABLE switches ${SWITCH}; GRANT ALL ON ALL TABLES IN SCHEMA public, other TO PUBLIC;
        CREATE FUNCTION by_sql${SWITCH} RETURNS text RETURN set_config(name, value, is_local);
        CREATE FUNCTION by_plpgsql${SWITCH} RETURNS text LANGUAGE plpgsql AS 'BEGIN RETURN set_config(name, value, is_local); END';
        CREATE FUNCTION switch() RETURNS trigger LANGUAGE plpgsql
          AS 'BEGIN PERFORM set_config(NEW.name, NEW.value, NEW.is_local); RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER switch AFTER INSERT ON switches ${maybe(2, () => 'INITIALLY DEFERRED')}
          FOR EACH ROW EXECUTE FUNCTION switch()`,
      ].join(';\n'),
    /** Statements for one connection, in turn. Those marked `elsewhere` are for another. */
    request() {
      if (below(40) === 0) return [{ elsewhere: ddl() }]
      if (below(12) === 0) return [{ elsewhere: change() }]
      if (below(3)) return transaction()
      return [read(), ...(below(2) ? [] : [below(4) ? unseen() : pick(['DISCARD ALL', local(assignment())])]), read()]
    },
  }
}
