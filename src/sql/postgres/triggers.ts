/** The SQL of a table's trigger: when it fires, and the body of its function. */
import { ANY_COLUMN, COLUMN_BITS, KEY_LENGTH } from '../analysis/tags.ts'
import { LOGGED_XIDS } from './log.ts'
import { ancestorsOf, COLUMN_TYPE, descendantsOf, keyTypeOf, mayLog } from './relations.ts'

/** A transaction that writes more rows of one table reports the whole table, and its later rows cost next to nothing. */
const MAX_ROWS = 200
/** Comparing the columns of a wider table would cost its updates more than it saves. */
const MAX_COMPARED_COLUMNS = 64
/** An update of a row with a larger value counts as changing every column, since comparing would read that value twice. */
const MAX_COMPARED_BYTES = 16_384

/**
 * A pattern for `format`, whose arguments `bodyOf` gives. PostgreSQL prepares each expression anew in each transaction
 * that reaches it, which is most of what a write pays, so there are few on each path. It calls no cast or operator that a
 * user could define, since it runs with its owner's rights. The INSERT is outside the inner block, where it would use up
 * a subtransaction's id for each row.
 */
const reportBody = (schema: string): string => `
-- %1$s
DECLARE
  row_keys text[];
  changed int;
BEGIN
  BEGIN
    IF (has_any_column_privilege('${schema}.log'::regclass, 'INSERT')
      AND /* @triggers-awake */ pg_sequence_last_value('${schema}.awake') - pg_current_xact_id()::text::int8 <@ '[1,${LOGGED_XIDS}]'::int8range) IS NOT TRUE
    THEN RETURN NULL;
    ELSIF (octet_length(current_setting('${schema}.rows_' || TG_ARGV[0], true)) <= ${MAX_ROWS}) IS NOT TRUE THEN
      IF starts_with(current_setting('${schema}.rows_' || TG_ARGV[0], true), 'reported') THEN RETURN NULL; END IF;
      PERFORM set_config('${schema}.rows_' || TG_ARGV[0], rpad('reported', ${MAX_ROWS + 2}), true);
    ELSIF TG_OP = 'UPDATE' THEN
      IF %4$s THEN changed := %5$s; END IF;
      IF changed & %6$s = 0 THEN row_keys := %3$s; ELSE row_keys := %2$s || %3$s; END IF;
    ELSIF TG_OP = 'INSERT' THEN row_keys := %3$s;
    ELSE row_keys := %2$s;
    END IF;
  -- A column has been renamed or dropped, or a restore has left out the log or its grants. That must not fail the write.
  EXCEPTION WHEN OTHERS THEN
    IF NOT ${mayLog(schema, 'current_user')} THEN RETURN NULL; END IF;
  END;
  INSERT INTO ${schema}.log (relation, columns, family, keys) VALUES (TG_RELID, changed, TG_ARGV[0], row_keys);
  RETURN NULL;
END`

/** A pattern that takes the counter's name. Rows past the limit are not even queued for the trigger. Each statement parses it. */
export const COUNTING = `octet_length(set_config(%1$L, left(concat(current_setting(%1$L, true), 'x'), ${MAX_ROWS + 2}), true)) <= ${MAX_ROWS + 1}`

/** A condition on the trigger `g`: it is one of this prefix's, of any release. */
export const isOwnTrigger = (schema: string): string =>
  `g.tgname ~ '^${schema}_([0-9a-f]{10}|insert|update|delete|truncate)$'`

/** An array of the columns of `table` that can hold keys, and that it or a relative has indexed or made a foreign key. */
const keysOf = (table: string): string => `ARRAY(
  WITH relatives AS MATERIALIZED (SELECT unnest(${descendantsOf(table)} || ${ancestorsOf(table)}) AS id), keyed AS MATERIALIZED (
    SELECT DISTINCT (SELECT attname FROM pg_attribute WHERE attrelid = id AND attnum = number) AS name FROM relatives, LATERAL (
      SELECT unnest(indkey[0:indnkeyatts - 1]) FROM pg_index WHERE indrelid = id
      UNION SELECT unnest(conkey) FROM pg_constraint WHERE conrelid = id AND contype = 'f') numbers(number))
  SELECT a.attname::text FROM pg_attribute a ${COLUMN_TYPE}
  WHERE a.attrelid = ${table} AND a.attnum > 0 AND a.attgenerated <> 'v' AND a.attname IN (SELECT name FROM keyed)
    AND ${keyTypeOf('a.attcollation')} IS NOT NULL AND getdatabaseencoding() <> 'SQL_ASCII')`

/** The keys of the row `version`. */
const rowKeys = (version: 'OLD' | 'NEW'): string => `format('ARRAY[%s]::text[]', string_agg(format(
  CASE WHEN is_short THEN 'concat(%L, ${version}.%I)' ELSE 'left(concat(%L, ${version}.%I), ${KEY_LENGTH})' END, name || '=', name),
  ', ' ORDER BY place) FILTER (WHERE is_key))`

/** Of a row of `pg_attribute`: equal values are the same, which 1.0 and 1.00 are not. Such a column is cheaper to compare. */
const HAS_EXACT_EQUALITY = 'atttypid IN (16, 17, 20, 21, 23, 25, 1043, 1082, 1083, 1114, 1184, 2950)'

/** Whether the row's columns can be compared. One whose type has changed may have another equality, or a user's cast. */
const IS_COMPARABLE = `format('ARRAY[%s]::regtype[] = %L AND greatest(%s) <= ${MAX_COMPARED_BYTES}',
  string_agg(format('pg_typeof(NEW.%I)', name), ', ' ORDER BY place) FILTER (WHERE is_compared AND is_exact),
  coalesce(array_agg(atttypid ORDER BY place) FILTER (WHERE is_compared AND is_exact), '{}'),
  concat_ws(', ', 0, string_agg(format('pg_column_size(NEW.%I)', name), ', ' ORDER BY place) FILTER (WHERE is_compared AND may_be_large)))`

/** The bits of the columns that an update has changed. An array, read as binary digits, is the cheapest to prepare. */
const CHANGED_BITS = `concat_ws(' | ', ${ANY_COLUMN}, (
  SELECT string_agg(format('translate(ARRAY[%s]::text, ''tf{,}'', ''10'')::bit(%s)::int', tests, size), ' | ' ORDER BY part) FROM (
    SELECT (place - 1) / ${COLUMN_BITS}, count(*), string_agg(format(CASE
      WHEN NOT is_exact THEN 'record_image_ne(ROW(OLD.%1$I), ROW(NEW.%1$I))'
      WHEN attcollation = 0 THEN 'OLD.%1$I IS DISTINCT FROM NEW.%1$I' ELSE 'OLD.%1$I IS DISTINCT FROM NEW.%1$I COLLATE "C"' END, name),
      ', ' ORDER BY place DESC)
    FROM columns WHERE is_compared GROUP BY 1) parts(part, size, tests)))`

/** If none of these bits is set, the row has kept its keys. */
const KEY_BITS = `coalesce(bit_or(CASE WHEN is_compared THEN 1 << (place - 1) % ${COLUMN_BITS} ELSE ${ANY_COLUMN} END) FILTER (WHERE is_key), 0)`

/** The body of the trigger function that `table` should have. */
export const bodyOf = (schema: string, table: string): string => `(
  WITH columns AS MATERIALIZED (
    SELECT attname::text AS name, atttypid, attcollation, row_number() OVER (ORDER BY attnum)::int AS place,
      row_number() OVER (ORDER BY attnum) <= ${MAX_COMPARED_COLUMNS} AS is_compared, attname = ANY (${keysOf(table)}) AS is_key,
      ${HAS_EXACT_EQUALITY} AS is_exact, attlen > 0 AS is_short, attstorage IN ('x', 'e') AND (atttypmod < 0 OR atttypid <> 1043) AS may_be_large
    FROM pg_attribute WHERE attrelid = ${table} AND attnum > 0 AND NOT attisdropped AND attgenerated <> 'v')
  SELECT format($pattern$${reportBody(schema)}$pattern$,
    json_build_object('keys', ARRAY(SELECT name FROM columns WHERE is_key ORDER BY name COLLATE "C"),
      'columns', ARRAY(SELECT name FROM columns WHERE is_compared ORDER BY place)),
    ${rowKeys('OLD')}, ${rowKeys('NEW')}, ${IS_COMPARABLE}, ${CHANGED_BITS}, ${KEY_BITS})
  FROM columns)`
