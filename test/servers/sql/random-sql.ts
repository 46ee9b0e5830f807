/** Seeded random schemas, reads, writes and DDL. Values come from small ranges, so that statements meet. */
import { dice } from './dice.ts'

/** Stands for a time that is chosen anew for each read. */
const ANY_TIME = 'any time'

export function randomSql(seed: number) {
  const { below, pick, choose, maybe, some } = dice(seed)
  const TABLES = ['t0', 't1', 't2']
  const NUMBERS = ['id', 'a', 'b']
  const COLUMNS = [...NUMBERS, 's']
  const number = () => `${below(6)}`
  const text = () => pick(["'x'", "'X'", "'y'", "'x '", "''"])
  /** No row crosses a line at `now()` while the test runs, since two reads could then differ rightly. */
  const time = () =>
    pick([
      ...[1, 2, 3, 4].map((second) => `'2020-01-01 00:00:0${second}Z'`),
      "now() + interval '1h'",
      "now() - interval '1h'",
    ])
  const value = (column) => (column === 's' ? text() : column === 'at' ? time() : number())
  const stored = (column) => (below(8) === 0 ? 'NULL' : value(column))
  const row = () => `(${below(9)}, ${stored('a')}, ${stored('b')}, ${stored('s')}, ${stored('at')})`
  const textType = () => pick(['text', 'text', 'varchar(4)', 'citext', 'char(2)'])
  /** The tables that statements may name, with partitions and children. */
  const targets = [...TABLES]
  const partitioned = []

  function table(name, index) {
    const layout = index === 0 ? 'plain' : pick(['plain', 'partitioned', 'partitioned', 'inherited'])
    const action = pick(['CASCADE', 'SET NULL'])
    const reference = index > 0 && below(2) ? `REFERENCES t0 ON DELETE ${action} ON UPDATE CASCADE` : ''
    const columns = `(id int PRIMARY KEY, a ${pick(['int', 'bigint'])} ${reference}, b ${pick(['int', 'smallint', 'numeric'])}, s ${textType()},
      at ${pick(['timestamptz', 'timestamp'])})`
    const parts = {
      plain: '',
      partitioned: `PARTITION BY RANGE (id); CREATE TABLE ${name}x PARTITION OF ${name} FOR VALUES FROM (0) TO (3);
        CREATE TABLE ${name}y PARTITION OF ${name} DEFAULT`,
      inherited: `; CREATE TABLE ${name}x () INHERITS (${name})`,
    }
    if (layout !== 'plain') targets.push(`${name}x`)
    if (layout === 'partitioned') partitioned.push(name)
    const indexes = ['a', 'b', 's', pick(['at', 'a, at', 'a, b'])].map((key) =>
      below(5) ? `CREATE INDEX ON ${name} (${key});` : '',
    )
    const rows = [0, 1, 2, 3, 4, 5].map((id) => row().replace(/\d+/, `${id}`))
    return `CREATE TABLE ${name} ${columns} ${parts[layout]}; ${indexes.join(' ')} INSERT INTO ${name} VALUES ${rows};`
  }

  let aliases = 0
  let parameters: string[] | undefined
  function constant(column) {
    const literal = value(column)
    return parameters && below(3) === 0 ? `$${parameters.push(literal.replaceAll("'", ''))}` : literal
  }

  function dated(alias) {
    const now = () => `now() ${pick(['', "- interval '2 hours'", "+ interval '120 minutes'"])}`
    return `${alias}.at ${pick(['<', '<=', '>', '>='])} ${parameters && below(3) ? `$${parameters.push(ANY_TIME)}` : now()}`
  }

  function condition(own, outer, depth) {
    const name = pick(COLUMNS)
    const column = `${pick(below(8) ? own : [...own, ...outer])}.${name}`
    const other = () => `${pick([...own, ...outer])}.${name === 's' ? 's' : pick(NUMBERS)}`
    const equals = () => `${column} = ${constant(name)}`
    const joins = () => `${column} = ${other()}`
    const subquery = () => query([...own, ...outer], depth - 1)
    if (depth > 0 && below(7) === 0) {
      return choose(
        () => `${maybe(3, () => 'NOT')} EXISTS (${subquery()})`,
        () => `${column} ${maybe(3, () => 'NOT')} IN (SELECT ${name} FROM (${subquery()}) listed)`,
      )
    }
    return choose(
      ...[equals, equals, equals, joins, joins],
      () => `${column} IN (${some(3, () => constant(name))})`,
      () =>
        choose(
          () => `${column} IS NULL`,
          () => `${column} <> ${constant(name)}`,
          () => `${column} NOT IN (${constant(name)}, ${constant(name)})`,
          () => `${column} IS NOT DISTINCT FROM ${other()}`,
          () => `(${equals()} OR ${condition(own, outer, 0)})`,
          () => `(${equals()}) IS NOT TRUE`,
          () => `${pick(NUMBERS)} = ${number()}`,
          () => dated(pick(own)),
          () => `f(${pick(own)}.id) = ${number()}`,
        ),
    )
  }

  function source(outer, depth, earlier) {
    // Few aliases, so that inner ones hide outer ones.
    const alias = `r${aliases++ % 4}`
    const plain = () => pick([...targets, ...TABLES, ...(parameters ? ['v'] : []), `ONLY ${pick(TABLES)}`])
    if (depth === 0 || below(3)) return [`${plain()} ${alias}${maybe(10, () => '(a, id)')}`, alias]
    return [
      below(2)
        ? `(${query(outer, depth - 1)}) ${alias}`
        : `LATERAL (${query([...outer, ...earlier], depth - 1)}) ${alias}`,
      alias,
    ]
  }

  /** Always has the four columns, and never leaves to chance which rows it returns. A bare one reads a whole table. */
  function query(outer, depth, isBare = false) {
    let [from, first] = source(outer, depth, [])
    const own = [first]
    for (let joins = isBare ? 0 : pick([0, 0, 1, 1, 2]); joins > 0; joins--) {
      const [next, alias] = source(outer, depth, own)
      const equality = `${alias}.${pick(NUMBERS)} = ${pick(own)}.${pick(NUMBERS)}`
      own.push(alias)
      const on = below(8)
        ? `ON ${equality} ${maybe(3, () => `AND ${condition(own, outer, 0)}`)}`
        : `USING (${pick(NUMBERS)})`
      from += ` ${pick(['', '', 'LEFT', 'LEFT', 'RIGHT', 'FULL'])} JOIN ${next} ${on}`
    }
    const where = !isBare && below(5) ? `WHERE ${some(2, () => condition(own, outer, depth)).join(' AND ')}` : ''
    const [id, a, b] = NUMBERS.map(
      (name) => `${pick(below(10) ? own : [...own, ...outer])}.${below(3) ? name : pick(NUMBERS)}`,
    )
    const s = `${pick(own)}.s`
    const rest = `FROM ${from} ${where}`
    const all = `${id} AS id, ${a} AS a, ${b} AS b, ${s} AS s ${rest}`
    const exact = `${id} AS id, ${a} AS a, ${b} AS b, ${s}::text AS s ${rest}`
    if (!isBare && below(2)) return `SELECT ${below(3) ? all : `${pick(own)}.* ${rest}`}`
    return choose(
      () => `SELECT ${exact} ORDER BY 1, 2, 3, 4 ${pick(['LIMIT 2', 'OFFSET 1'])}`,
      () => `SELECT DISTINCT ${maybe(2, () => `ON (${id})`)} ${exact} ORDER BY 1, 2, 3, 4`,
      () =>
        `SELECT ${id} AS id, count(*) AS a, max(${b}) AS b, min(${s}::text) AS s ${rest} GROUP BY ${below(3) ? id : `ROLLUP (${id})`}`,
      () => `SELECT ${id} AS id, ${a} AS a, count(*) OVER (PARTITION BY ${b}) AS b, ${s} AS s ${rest}`,
      () =>
        `SELECT ${exact} ${pick(['UNION', 'EXCEPT'])} SELECT id, a, b, s::text FROM ${pick(TABLES)} WHERE a = ${number()}`,
      () =>
        `WITH ${pick(TABLES)} AS (SELECT ${all}) SELECT * FROM ${pick(TABLES)} WHERE ${pick(NUMBERS)} = ${number()}`,
    )
  }

  function view() {
    parameters = undefined
    const fallback = `CREATE VIEW v AS SELECT * FROM ${pick(TABLES)}`
    return `DROP VIEW IF EXISTS v; DO $do$ BEGIN CREATE VIEW v AS ${query([], 1)}; EXCEPTION WHEN OTHERS THEN ${fallback}; END $do$`
  }

  const routine =
    () => `CREATE OR REPLACE FUNCTION f(numeric) RETURNS numeric LANGUAGE sql ${pick(['STABLE', 'IMMUTABLE', ''])}
    AS 'SELECT max(${pick(NUMBERS)}) FROM ${pick(TABLES)} WHERE ${pick(NUMBERS)} = ${pick(['$1', number()])}'`

  /** One changes the row that is being written, and the other a row elsewhere. */
  function trigger() {
    const [when, body] = choose(
      () => ['BEFORE', `NEW.${pick(['a', 'b'])} := ${number()}`],
      () => ['AFTER', `UPDATE ${pick(TABLES)} SET b = ${number()} WHERE id = NEW.a AND pg_trigger_depth() = 1`],
    )
    return `CREATE OR REPLACE FUNCTION on_${when}() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN ${body}; RETURN NEW; END';
      CREATE OR REPLACE TRIGGER on_${when} ${when} UPDATE ON ${pick(TABLES)} FOR EACH ROW EXECUTE FUNCTION on_${when}()`
  }

  function merge(target) {
    const matched = pick([`UPDATE SET ${pick(NUMBERS)} = ${number()}`, `UPDATE SET id = ${below(9)}`, 'DELETE'])
    return `MERGE INTO ${target} USING (SELECT) one ON id = ${number()} WHEN MATCHED THEN ${matched}
      WHEN NOT MATCHED THEN INSERT VALUES ${row()}`
  }

  function change() {
    const [target, column, key] = [pick(targets), pick([...COLUMNS, 'at']), pick(['id', 'id', ...COLUMNS])]
    const where = `WHERE ${key} = ${value(key)}`
    const update = () => `UPDATE ${target} SET ${column} = ${stored(column)} ${where}`
    const insert = () => `INSERT INTO ${target} VALUES ${row()}`
    return choose(
      ...[update, update, update, insert, insert],
      () => `${insert()} ON CONFLICT (id) DO UPDATE SET b = excluded.b, s = excluded.s`,
      () => merge(target),
      () => `UPDATE ${pick([...partitioned, target])} SET id = ${6 + below(3)} - id WHERE id = ${number()}`,
      () => `DELETE FROM ${target} WHERE id = ${number()}`,
      () => `WITH changed AS (${update()} RETURNING id) SELECT count(*) FROM changed`,
    )
  }

  function ddl() {
    const target = pick(TABLES)
    const rename = (from, to) => `ALTER TABLE ${target} RENAME ${from} TO ${to}`
    return choose(
      view,
      () => `DROP VIEW v; ALTER TABLE ${target} ALTER s TYPE ${textType()} USING upper(s::text); ${view()}`,
      () => [rename('a', 'c'), rename('b', 'a'), rename('c', 'b')].join(';'),
      () => `ALTER TABLE t1 RENAME TO t3; ALTER TABLE t2 RENAME TO t1; ALTER TABLE t3 RENAME TO t2`,
      () => `TRUNCATE ${pick(targets)}`,
      trigger,
      routine,
      ...partitioned.flatMap((name) => {
        const attach = `ALTER TABLE ${name} ATTACH PARTITION ${name}x FOR VALUES FROM (0) TO (3)`
        const detach = `ALTER TABLE ${name} DETACH PARTITION ${name}x`
        return [() => detach, () => attach, () => `${detach}; UPDATE ${name}x SET b = ${number()}; ${attach}`]
      }),
    )
  }

  return {
    below,
    partitioned,
    schema: () => `${TABLES.map(table).join('\n')} ${routine()}; ${trigger()}; ${view()}`,
    /** Gives a maker of texts that mean the same, but for their times. */
    read() {
      parameters = []
      const values = parameters
      const text = choose(
        () => query([], 2),
        () => query([], 2),
        () =>
          `SELECT * FROM (${below(3) ? query([], 0, true) : query([], 1)}) top WHERE ${pick(NUMBERS)} = ${number()}`,
        () =>
          `SELECT r0.${pick(COLUMNS)} FROM ${pick(targets)} r0 WHERE ${dated('r0')} ${maybe(2, () => `AND r0.a = ${number()}`)}`,
        () =>
          `SELECT r0.${pick(COLUMNS)}, ${pick(['1', 'f(r0.id)'])} FROM ${pick(targets)} r0 WHERE ${condition(['r0'], [], 1)}`,
      )
      const [hasComment, hasAliases] = [below(4) === 0, below(4) === 0]
      return () => {
        const id = `7${below(2 ** 28)
          .toString(16)
          .padStart(7, '0')}`
        const aliased = hasAliases ? text.replace(/\br\d\b/g, (alias) => `${alias}_${id}`) : text
        return {
          text: hasComment ? pick([`/* it's ${id} */ ${aliased}`, `${aliased} -- ${id}`]) : aliased,
          values: values.map((value) =>
            value === ANY_TIME ? `2020-01-01T00:00:0${below(6)}.${pick(['000', '250', '999'])}Z` : value,
          ),
        }
      }
    },
    /** Statements to send in turn on one connection. */
    write() {
      if (below(12) === 0) return [ddl()]
      if (below(4)) return [below(8) ? change() : `${change()}; ${change()}`]
      const undone = below(3) ? [] : ['SAVEPOINT s', change(), 'ROLLBACK TO s']
      return ['BEGIN', change(), ...undone, change(), pick(['COMMIT', 'COMMIT', 'ROLLBACK'])]
    },
  }
}
