/**
 * Changes whose events are easy to misread. The rig runs them through Debezium, and the tests replay what it recorded.
 * Each must end the ids in `ends`, and keep the id `other` unless the feed says why it cleared the collection.
 */
const UUID = '6f9619ff-8b86-d011-b42d-00c04fc964ff'
const HEX = UUID.replaceAll('-', '')
const NOON = new Date('2024-01-31T12:00:00.500Z')

/** `keeps` says when `other` must survive: `always`, or where the feed can ask the `database`. */
function keyed(table, type, literal, ends, keeps = 'database', more = {}) {
  const create = `CREATE TABLE ${table} (k ${type} PRIMARY KEY, n int); INSERT INTO ${table} VALUES (${literal}, 0)`
  return { table, create, change: `UPDATE ${table} SET n = 1`, id: 'k', ends, keeps, ...more }
}

const lowerCase = (id) => id.toLowerCase()
const withoutAccents = (id) => id.normalize('NFKD').replace(/\p{M}/gu, '').toLowerCase()
const hexOf = (bytes) => bytes.toString('hex')

const SHARED = [
  keyed('ints', 'int', 19_753, [19_753], 'always'),
  keyed('bigs', 'bigint', '9007199254740993', [9007199254740993n], 'always', { other: 9007199254740992n }),
  keyed('days', 'date', "'2024-01-31'", ['2024-01-31', new Date('2024-01-31')]),
  keyed('days_abroad', 'date', "'2024-01-31'", [new Date('2024-01-31T00:00+09:00')], 'database', {
    needsDatabase: true,
  }),
  keyed('birthdays', 'date', "'1969-07-20'", ['1969-07-20', new Date('1969-07-20')], 'never'),
  keyed('prices', 'decimal(10, 2)', '1.50', ['1.50', 1.5]),
  keyed('wholes', 'decimal(10, 2)', '-12.00', ['-12.00', -12]),
  keyed('ledgers', 'decimal(30, 0)', '123456789012345678901234567890', ['123456789012345678901234567890'], 'never'),
  keyed('slots', 'time', "'12:30:00'", ['12:30:00'], 'never'),
  {
    table: 'triples',
    create: `CREATE TABLE triples (a int, b int, c int, d int, n int, PRIMARY KEY (a, b, c, d));
      INSERT INTO triples VALUES (1, 20000, 30000, 4, 0)`,
    change: 'UPDATE triples SET n = 1',
    id: ['a', 'b', 'c', 'd'],
    ends: [[1, 20_000, 30_000, 4]],
    keeps: 'always',
  },
  {
    table: 'emptied',
    create: 'CREATE TABLE emptied (k int PRIMARY KEY); INSERT INTO emptied VALUES (1)',
    change: 'TRUNCATE emptied',
    id: 'k',
    ends: [1, 2],
    keeps: 'cleared',
  },
  {
    table: 'moved',
    create: 'CREATE TABLE moved (k int PRIMARY KEY, n int); INSERT INTO moved VALUES (1, 0)',
    change: 'UPDATE moved SET k = 2',
    id: 'k',
    ends: [1, 2],
    keeps: 'always',
  },
]

function people(table, change, more, identity = '') {
  const create = `CREATE TABLE ${table} (k int PRIMARY KEY, email varchar(50) NOT NULL UNIQUE,
      org int NOT NULL DEFAULT 5, seen int, level int DEFAULT 1);
    INSERT INTO ${table} VALUES (7, 'ada@example.com', 9, 0, 1)
    ${identity && `; ALTER TABLE ${table} REPLICA IDENTITY ${identity}`}`
  return { table, create, change: change.replace('$', table), id: 'k', ends: [7], keeps: 'database', ...more }
}

const columnCases = (identity) => [
  people('visits', 'UPDATE $ SET seen = 1', { columns: ['org'], ends: [], other: 7 }, identity),
  people('promotions', 'UPDATE $ SET org = 3', { columns: ['org'] }, identity),
  // By default the converter writes a column's default in place of null, so this looks like no change.
  people('demotions', 'UPDATE $ SET level = NULL', { columns: ['level'] }, identity),
]

const byIndex = (table, change, more) => people(table, change, more, `USING INDEX ${table}_email_key`)

const POSTGRES = [
  keyed('slugs', 'text', "'acme'", ['acme'], 'always'),
  keyed('uuids', 'uuid', `'${UUID}'`, [UUID], 'always'),
  keyed('blobs', 'bytea', `'\\x${HEX}'`, [UUID, HEX], 'never'),
  keyed('spelled', 'bytea', `'\\x${HEX}'`, [HEX], 'database', { type: hexOf }),
  keyed('amounts', 'numeric', '1.50', ['1.50', 1.5]),
  keyed('millis', 'timestamp(3)', "'2024-01-31 12:00:00.5'", [NOON, '2024-01-31 12:00:00.5']),
  keyed('micros', 'timestamp', "'2024-01-31 12:00:00.500123'", [NOON, '2024-01-31 12:00:00.500123'], 'never'),
  keyed('zoned', 'timestamptz', "'2024-01-31 12:00:00.5+00'", [
    NOON,
    NOON.toISOString(),
    '2024-01-31 12:00:00.5+00',
    '2024-01-31 17:30:00.5+05:30',
  ]),
  keyed('padded', 'char(6)', "'ab'", ['ab', 'ab    '], 'never'),
  keyed('blind', 'citext', "'Ada'", ['Ada', 'ADA'], 'never', { needsDatabase: true }),
  keyed('folded', 'citext', "'Ada'", ['Ada', 'ADA'], 'database', { key: lowerCase }),
  people('fillers', 'DELETE FROM $', { id: 'org', ends: [9], keeps: 'never' }),
  people('fulls', 'DELETE FROM $', { id: 'org', ends: [9] }, 'FULL'),
  byIndex('index_deletes', 'DELETE FROM $', { keeps: 'never' }),
  byIndex('index_emails', 'DELETE FROM $', { id: 'email', ends: ['ada@example.com'] }),
  byIndex('index_renames', "UPDATE $ SET email = 'a@b.c', org = 3", { id: 'org', ends: [9, 3], keeps: 'never' }),
  byIndex('index_moves', 'UPDATE $ SET k = 8', { ends: [7, 8], keeps: 'never', needsDatabase: true }),
  ...columnCases('FULL'),
  {
    table: 'parted',
    create: `CREATE TABLE parted (k int PRIMARY KEY, n int) PARTITION BY RANGE (k);
      CREATE TABLE parted_low PARTITION OF parted FOR VALUES FROM (0) TO (100); INSERT INTO parted VALUES (1, 0)`,
    change: 'UPDATE parted SET n = 1',
    id: 'k',
    ends: [1],
    keeps: 'database',
    needsDatabase: true,
  },
]

const MYSQL = [
  keyed('slugs', 'varchar(20) COLLATE utf8mb4_0900_bin', "'acme'", ['acme'], 'always'),
  keyed('uuids', 'char(36)', `'${UUID}'`, [UUID], 'always'),
  keyed('blobs', 'binary(16)', `UUID_TO_BIN('${UUID}')`, [UUID, HEX], 'never'),
  keyed('spelled', 'binary(4)', "x'fbff0000'", ['fbff0000'], 'database', { type: hexOf }),
  keyed('huge', 'bigint unsigned', '18446744073709551615', [18446744073709551615n]),
  keyed('serials', 'bigint unsigned', 42, [42], 'always'),
  keyed('millis', 'datetime(3)', "'2024-01-31 12:00:00.5'", [NOON, '2024-01-31 12:00:00.500']),
  keyed('micros', 'datetime(6)', "'2024-01-31 12:00:00.500123'", [NOON, '2024-01-31 12:00:00.500123'], 'never'),
  keyed('zoned', 'timestamp(3)', "'2024-01-31 12:00:00.5+00:00'", [NOON, '2024-01-31 17:30:00.500'], 'never'),
  keyed('blind', 'varchar(20)', "'Ada'", ['Ada', 'ADA', 'adá'], 'never', { needsDatabase: true }),
  keyed('lowered', 'varchar(20)', "'Ada'", ['ADA', 'adá'], 'never', { key: lowerCase, needsDatabase: true }),
  keyed('folded', 'varchar(20)', "'Ada'", ['ADA', 'adá'], 'database', { key: withoutAccents }),
  people('fillers', 'DELETE FROM $', { id: 'org', ends: [9], keeps: 'always' }),
  ...columnCases(''),
  {
    table: 'cascade_posts',
    create: `CREATE TABLE cascade_orgs (k int PRIMARY KEY);
      CREATE TABLE cascade_teams (k int PRIMARY KEY, org int, FOREIGN KEY (org) REFERENCES cascade_orgs (k) ON DELETE CASCADE);
      CREATE TABLE cascade_posts (k int PRIMARY KEY, team int, FOREIGN KEY (team) REFERENCES cascade_teams (k) ON DELETE SET NULL);
      INSERT INTO cascade_orgs VALUES (1); INSERT INTO cascade_teams VALUES (2, 1); INSERT INTO cascade_posts VALUES (3, 2)`,
    change: 'DELETE FROM cascade_orgs',
    id: 'k',
    ends: [3],
    keeps: 'cleared',
    needsDatabase: true,
  },
]

export const CASES = { postgres: [...SHARED, ...POSTGRES], mysql: [...SHARED, ...MYSQL] }

const modes = (binary, decimal, time, unsigned) => ({
  'binary.handling.mode': binary,
  'decimal.handling.mode': decimal,
  'time.precision.mode': time,
  'bigint.unsigned.handling.mode': unsigned,
})

/** Between them, each value of each setting that changes how a column is written. */
export const ENCODINGS = {
  defaults: { 'value.converter.replace.null.with.default': 'true' },
  texts: modes('base64', 'string', 'isostring', 'precise'),
  lossy: modes('base64-url-safe', 'double', 'connect', 'long'),
  nanos: { ...modes('hex', 'precise', 'nanoseconds', 'precise'), 'value.converter.decimal.format': 'NUMERIC' },
}
