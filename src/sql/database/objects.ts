/** The SQL of everything that is installed in the database. */
import { digest, ROW_HASH_LENGTH } from '../tags.ts'

/** A statement that changes more rows than this reports its whole table. */
const MAX_ROWS = 200
/** So does each statement of a transaction whose tags have grown to this many bytes. */
const MAX_TRANSACTION_BYTES = 20_000
const OUTBOX_ROWS = 50_000
const MAX_DRAINED_TAGS = 10_000
/** Half the life of a guard that nobody renews. */
const GUARDED_SECONDS = 5

const SAFELY = 'SECURITY DEFINER SET search_path = pg_catalog, pg_temp'

/** The type of key that the type `t`, with the collation `collation`, can hold. */
export const keyTypeOf = (collation: string): string => `CASE
  WHEN t.oid IN (20, 21, 23) THEN 'integer' WHEN t.oid = 2950 THEN 'uuid' WHEN t.typtype = 'e' THEN 'enum'
  WHEN t.oid IN (25, 1043) AND (SELECT collisdeterministic FROM pg_catalog.pg_collation WHERE oid = ${collation})
  THEN 'text' END`

/** Joins the column `a` to its type `t`, which for a domain is the underlying type. */
export const COLUMN_TYPE = `JOIN pg_catalog.pg_type declared ON declared.oid = a.atttypid
  JOIN pg_catalog.pg_type t ON t.oid = coalesce(nullif(declared.typbasetype, 0), declared.oid)`

/** A query for `member`: the table and all that are tied to it by partitioning or inheritance. */
export const familyOf = (table: string): string => `WITH RECURSIVE family(member) AS (
    SELECT ${table} UNION
    SELECT CASE member WHEN inhrelid THEN inhparent ELSE inhrelid END
    FROM family JOIN pg_catalog.pg_inherits ON member IN (inhrelid, inhparent)
  ) SELECT member FROM family`

/** A query for the indexed columns of a table that can hold keys. */
export const indexedKeysOf = (
  table: string,
): string => `SELECT a.attname::text FROM pg_catalog.pg_attribute a ${COLUMN_TYPE}
  WHERE a.attrelid = ${table} AND a.attnum > 0 AND ${keyTypeOf('a.attcollation')} IS NOT NULL AND EXISTS (
    SELECT FROM pg_catalog.pg_index WHERE indrelid = a.attrelid AND a.attnum = ANY (indkey[0:indnkeyatts - 1]))`

/** The arguments that a table's four triggers share, or null unless all four are as they were installed. */
export const triggerArgumentsOf = (schema: string, table: string): string => `(
  SELECT min(encode(tgargs, 'hex'))
  FROM pg_catalog.pg_trigger JOIN pg_catalog.pg_proc p ON p.oid = tgfoid
  WHERE tgrelid = ${table} AND p.pronamespace = to_regnamespace('${schema}') AND p.prosecdef
    AND p.proname = 'report_' || left(encode(sha256(convert_to(p.prosrc, 'UTF8')), 'hex'), 16)
    AND tgenabled = 'A' AND tgqual IS NULL AND tgattr = ''
    AND (tgtype, coalesce(tgoldtable, ''), coalesce(tgnewtable, '')) IN
      ((4, '', 'new_rows'), (8, 'old_rows', ''), (16, 'old_rows', 'new_rows'), (32, '', ''))
  HAVING count(DISTINCT tgtype) = 4 AND count(DISTINCT tgargs) = 1 AND to_regclass('${schema}.outbox') IS NOT NULL)`

/** Triggers are given their family's name and then the columns that they report. */
export function readArguments(hex: string): string[] {
  return Buffer.from(hex, 'hex').toString().split('\0').slice(0, -1)
}

/** The body of a trigger function, as a pattern for `format`, whose argument gives the tags of the row `r`. */
function reportBody(schema: string): string {
  const tagsOf = (table: string): string => `ARRAY(SELECT %1$s FROM ${table} r LIMIT ${MAX_ROWS + 1})`
  return `
DECLARE
  before text[];
  after text[];
  changed int;
  tags text[];
  ignored boolean;
BEGIN
  BEGIN
    IF TG_OP = 'UPDATE' THEN SELECT ${tagsOf('old_rows')}, ${tagsOf('new_rows')} INTO before, after;
    ELSIF TG_OP = 'INSERT' THEN after := ${tagsOf('new_rows')};
    ELSIF TG_OP = 'DELETE' THEN before := ${tagsOf('old_rows')};
    END IF;
    changed := cardinality(coalesce(after, before));
  EXCEPTION WHEN OTHERS THEN
    -- A column has been renamed or dropped, which must not fail the write.
    changed := NULL;
  END;
  IF changed = 0 THEN RETURN NULL; END IF;
  IF changed <= ${MAX_ROWS} THEN
    tags := array_remove(string_to_array(array_to_string(nullif(before, after) || after, ' '), ' '), '');
    IF changed > 1 THEN tags := ARRAY(SELECT DISTINCT unnest(tags)); END IF;
  END IF;
  -- PERFORM would start an executor.
  ignored := ${schema}.record(TG_RELID, TG_ARGV[0], tags) IS NULL;
  RETURN NULL;
END`
}

/** A pattern for `format` that gives the tag of one column of the row `r`, from the text before its value and its name. */
const ROW_TAG = `TG_ARGV[0] || '.' || left(encode(sha256(convert_to(%L || r.%I::text, 'UTF8')), 'hex'), ${ROW_HASH_LENGTH})`

export const SHARED_FUNCTIONS = ['changes', 'unguarded', 'record', 'trim', 'watch']

/** It does nothing where they are up to date, since replacing a function counts as a change of schema. */
export function sharedObjects(schema: string): string {
  const definitions = definitionsOf(schema)
  const label = `Created by the query cache of unstale (${digest(definitions)})`
  return `DO $install$ BEGIN
IF obj_description(to_regnamespace('${schema}'), 'pg_namespace') = '${label}'
  AND to_regclass('${schema}.outbox') IS NOT NULL
  AND ${SHARED_FUNCTIONS.map((name) => `to_regproc('${schema}.${name}') IS NOT NULL`).join('\n  AND ')}
THEN RETURN; END IF;

${definitions}
COMMENT ON SCHEMA ${schema} IS '${label}';
END $install$;`
}

function definitionsOf(schema: string): string {
  return `CREATE SCHEMA IF NOT EXISTS ${schema};
GRANT USAGE ON SCHEMA ${schema} TO PUBLIC;

-- One row for each statement that wrote. A row without a table says that its transaction was not guarded after all,
-- or lists the transactions whose rows have been dropped.
DO $do$ BEGIN
  IF to_regclass('${schema}.outbox') IS NULL THEN
    CREATE TABLE ${schema}.outbox (
      xid xid8 NOT NULL DEFAULT pg_current_xact_id(),
      written_at timestamptz NOT NULL DEFAULT clock_timestamp(),
      writer text,
      relation oid,
      family text,
      tags text[],
      dropped xid8[]
    );
    CREATE INDEX ON ${schema}.outbox (xid);
    ALTER TABLE ${schema}.outbox REPLICA IDENTITY FULL;
  END IF;
END $do$;

-- Adds a statement's tags to the outbox, and to a setting that the writer reads before it commits.
CREATE OR REPLACE FUNCTION ${schema}.record(relation oid, family text, row_tags text[]) RETURNS void
LANGUAGE plpgsql AS $body$
DECLARE
  known text := coalesce(current_setting('${schema}.tags', true), '');
  added text[];
BEGIN
  IF strpos(known, family || '.*') > 0 OR to_regclass('${schema}.outbox') IS NULL THEN RETURN; END IF;
  IF row_tags IS NULL OR octet_length(known) + 25 * cardinality(row_tags) > ${MAX_TRANSACTION_BYTES} THEN
    row_tags := ARRAY[family || '.*'];
  END IF;
  added := row_tags || family;
  IF known <> '' THEN
    added := ARRAY(SELECT tag FROM unnest(added) tag WHERE strpos(known, tag || ' ') = 0);
    IF added = '{}' THEN RETURN; END IF;
  END IF;
  known := set_config('${schema}.tags', known || array_to_string(added, ' ') || ' ', true);
  INSERT INTO ${schema}.outbox (writer, relation, family, tags)
  VALUES (current_setting('${schema}.writer', true), relation, family, added);
  -- A sequence would change lastval(), and random() the numbers that follow setseed().
  IF hashtext(clock_timestamp()::text) & 1023 = 0 THEN PERFORM ${schema}.trim(); END IF;
END $body$;

CREATE OR REPLACE FUNCTION ${schema}.trim() RETURNS void LANGUAGE plpgsql AS $body$
BEGIN
  -- Rows from the future have come with a dump of another server.
  DELETE FROM ${schema}.outbox WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM ${schema}.outbox
    WHERE xid > greatest(pg_current_xact_id(), pg_snapshot_xmax(pg_current_snapshot())) FOR UPDATE SKIP LOCKED));
  WITH gone AS (
    DELETE FROM ${schema}.outbox WHERE ctid = ANY (ARRAY(
      SELECT ctid FROM ${schema}.outbox
      WHERE xid < (SELECT xid FROM ${schema}.outbox ORDER BY xid DESC OFFSET ${OUTBOX_ROWS} LIMIT 1)
      ORDER BY xid LIMIT 10000 FOR UPDATE SKIP LOCKED))
    RETURNING xid)
  INSERT INTO ${schema}.outbox (dropped) SELECT array_agg(DISTINCT xid) FROM gone HAVING count(*) > 0;
EXCEPTION WHEN OTHERS THEN
  -- Another transaction has trimmed it meanwhile.
  NULL;
END $body$;

CREATE OR REPLACE FUNCTION ${schema}.unguarded() RETURNS void LANGUAGE sql ${SAFELY}
AS $body$ INSERT INTO ${schema}.outbox DEFAULT VALUES $body$;

-- The tags of the transactions that have become visible since a snapshot, or null if some have been dropped. It leaves
-- out those that the reader's own store still guarded when they committed. Keys are only for roles that may read them.
CREATE OR REPLACE FUNCTION ${schema}.changes(since pg_snapshot, reader text) RETURNS text[]
LANGUAGE sql STABLE ${SAFELY} SET jit = off AS $body$
  WITH fresh AS (
    SELECT * FROM ${schema}.outbox
    WHERE xid = ANY (ARRAY(SELECT pg_snapshot_xip(since)))
      OR xid >= pg_snapshot_xmax(since) AND xid < pg_snapshot_xmax(pg_current_snapshot())
  ), due AS (
    SELECT family, tags, EXISTS (
      SELECT FROM pg_class c
      WHERE c.oid = relation AND NOT relrowsecurity AND has_table_privilege(session_user, c.oid, 'SELECT')
    ) AND sum(cardinality(tags)) OVER (PARTITION BY family) <= ${MAX_DRAINED_TAGS} AS is_narrow
    FROM fresh
    WHERE family IS NOT NULL AND (writer IS DISTINCT FROM reader
      OR written_at < clock_timestamp() - interval '${GUARDED_SECONDS} seconds'
      OR xid IN (SELECT xid FROM fresh WHERE family IS NULL AND dropped IS NULL))
  )
  SELECT ARRAY(
    SELECT DISTINCT unnest(CASE WHEN is_narrow THEN tags ELSE ARRAY[family, family || '.*'] END) FROM due)
  WHERE NOT EXISTS (SELECT FROM fresh, unnest(dropped) lost WHERE NOT pg_visible_in_snapshot(lost, since))
$body$;

-- Puts the triggers on one table, unless it has them. Tables with the same keys share a function.
CREATE OR REPLACE FUNCTION ${schema}.watch(target regclass) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $body$
DECLARE
  members oid[] := ARRAY(${familyOf('target::oid')});
  family text := (
    SELECT left(encode(sha256(convert_to(min(member::regclass::text COLLATE "C"), 'UTF8')), 'hex'), 10)
    FROM unnest(members) member WHERE NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = member));
  columns text[] := ARRAY(
    SELECT DISTINCT name COLLATE "C" FROM unnest(members) member, LATERAL (${indexedKeysOf('member')}) keys(name)
    WHERE EXISTS (SELECT FROM pg_attribute WHERE attrelid = target AND attname = name) ORDER BY 1);
  body text := format($pattern$${reportBody(schema)}$pattern$, 'array_to_string(ARRAY[' || array_to_string(
    ARRAY(SELECT format($pattern$${ROW_TAG}$pattern$, name || '=', name) FROM unnest(columns) name), ', ') || ']::text[], '' '')');
  report text := '${schema}.report_' || left(encode(sha256(convert_to(body, 'UTF8')), 'hex'), 16);
  event record;
BEGIN
  IF ${triggerArgumentsOf(schema, 'target')} =
      (SELECT string_agg(encode(textsend(argument), 'hex') || '00', '') FROM unnest(family || columns) argument)
    AND (SELECT count(*) FROM pg_trigger WHERE tgrelid = target AND tgfoid = to_regproc(report)) = 4
  THEN RETURN false; END IF;
  EXECUTE format('CREATE OR REPLACE FUNCTION %s() RETURNS trigger LANGUAGE plpgsql ${SAFELY} AS %L', report, body);
  EXECUTE format('REVOKE ALL ON FUNCTION %s() FROM PUBLIC', report);
  FOR event IN SELECT * FROM (VALUES
    ('insert', 'REFERENCING NEW TABLE new_rows'), ('update', 'REFERENCING OLD TABLE old_rows NEW TABLE new_rows'),
    ('delete', 'REFERENCING OLD TABLE old_rows'), ('truncate', '')) events(name, tables)
  LOOP
    EXECUTE format('CREATE OR REPLACE TRIGGER ${schema}_%s AFTER %1$s ON %s %s EXECUTE FUNCTION %s(%s)',
      event.name, target, event.tables, report,
      (SELECT string_agg(quote_literal(argument), ', ') FROM unnest(family || columns) argument));
    EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER ${schema}_%s', target, event.name);
  END LOOP;
  RETURN true;
END $body$;

REVOKE ALL ON FUNCTION ${schema}.record, ${schema}.trim, ${schema}.watch FROM PUBLIC;
GRANT EXECUTE ON FUNCTION ${schema}.changes, ${schema}.unguarded TO PUBLIC;`
}
