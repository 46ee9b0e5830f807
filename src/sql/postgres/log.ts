/** The SQL of the log, of the registrations beside it, and of the functions by which processes follow it. */
import { LONGEST_LAG_MS, REGISTRATION_MS } from '../core/server.ts'
import { IDENTITY } from './session.ts'

/** The triggers log this many transactions after the last renewal, and then go dormant. */
const AWAKE_XIDS = 100_000
/** They log only so many before the sequence's value, which a restore may have put far ahead. */
export const LOGGED_XIDS = 1_000_000
const KEPT = '30 seconds'
/** A check that finds more rows reports whole tables. */
const MAX_CHECKED_ROWS = 10_000
/** A long snapshot keeps dead rows from being vacuumed. Past these sizes the log is emptied, and begins anew. */
const MAX_LOG_BYTES = 2 ** 30
const MAX_PROCESSES_BYTES = 2 ** 21

export const SAFELY = 'SET search_path = pg_catalog, pg_temp'
/** Statistics of a table that is emptied every minute mislead the planner. */
const BY_INDEX =
  'SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off'

export const logTables = (schema: string): string => `
-- One row for each row that was written, or with no keys for all of a table, or with no family for a change of schema.
-- The row with xid 0 is the marker. It is here so that whatever empties the log takes it too. It says that every
-- transaction from lo up to hi logs, that what was visible when floor transactions had finished is gone, and that
-- what is visible in cut goes next.
CREATE UNLOGGED TABLE IF NOT EXISTS ${schema}.log (
  xid xid8 NOT NULL DEFAULT pg_current_xact_id(), relation oid, columns int, family text, keys text[],
  epoch text, born timestamptz, lo xid8, hi xid8, floor int8, cut pg_snapshot, cut_at timestamptz, oldest xid8
) WITH (vacuum_truncate = off);
CREATE INDEX IF NOT EXISTS log_xid ON ${schema}.log (xid);
-- A sequence is read without a snapshot or a predicate lock, so that no writer can fail because of it.
CREATE SEQUENCE IF NOT EXISTS ${schema}.awake;
CREATE UNLOGGED TABLE IF NOT EXISTS ${schema}.processes (
  id text NOT NULL, login name NOT NULL, serial int8 NOT NULL, lag_ms float8 NOT NULL, tells text[] NOT NULL,
  expires_at timestamptz NOT NULL
) WITH (vacuum_truncate = off);
-- Not unique, or restoring a dump of the data beside a running process would fail.
CREATE INDEX IF NOT EXISTS processes_id ON ${schema}.processes (id);`

/** The functions that any role may call. */
export const FOLLOWING_FUNCTIONS = [
  'finished',
  'changes_since',
  'renew',
  'leave',
  'announce',
  'finished_now',
  'finished_when_planned',
  'altered_at',
  'check_log',
]

export const logFunctions = (schema: string): string => `
-- The number of finished transactions. It orders the snapshots of one server.
CREATE OR REPLACE FUNCTION ${schema}.finished(seen pg_snapshot) RETURNS int8 LANGUAGE plpgsql IMMUTABLE AS $body$
BEGIN RETURN pg_snapshot_xmax(seen)::text::int8 - cardinality(string_to_array(split_part(seen::text, ':', 3), ',')); END $body$;

-- Null after a crash, a promotion or a restore. Some hosts keep unlogged tables then, so the server's identity counts too.
CREATE OR REPLACE FUNCTION ${schema}.marker() RETURNS ${schema}.log LANGUAGE plpgsql STABLE AS $body$
DECLARE
  markers ${schema}.log[] := ARRAY(SELECT entry FROM ${schema}.log entry WHERE xid = '0');
BEGIN
  RETURN CASE WHEN /* @one-marker */ cardinality(markers) = 1
    AND /* @marker-server */ starts_with((markers[1]).epoch, concat(${IDENTITY}, '/', '${schema}.log'::regclass::oid, '/'))
    AND /* @marker-in-sequence */ (markers[1]).hi::text::int8 <= pg_sequence_last_value('${schema}.awake') THEN markers[1] END;
END $body$;

-- Keeps the triggers awake and the log trimmed. It must be the first to write in a READ COMMITTED transaction.
CREATE OR REPLACE FUNCTION ${schema}.tend() RETURNS void LANGUAGE plpgsql AS $body$
DECLARE
  marker ${schema}.log;
  seen pg_snapshot;
  top int8;
  own xid8;
  is_awake boolean;
BEGIN
  IF pg_current_xact_id_if_assigned() IS NOT NULL OR /* @trim-isolation */ current_setting('transaction_isolation') <> 'read committed'
    OR NOT pg_try_advisory_xact_lock(1259, '${schema}.log'::regclass::oid::int) THEN RETURN; END IF;
  IF pg_relation_size('${schema}.log') > /* @log-limit */ ${MAX_LOG_BYTES} OR pg_relation_size('${schema}.processes') > ${MAX_PROCESSES_BYTES} THEN
    /* @go-dormant */ PERFORM setval('${schema}.awake', 1);
    BEGIN
      LOCK ${schema}.log, ${schema}.processes NOWAIT;
      /* @empty-log */ TRUNCATE ${schema}.log, ${schema}.processes /* @ */;
    EXCEPTION WHEN lock_not_available THEN NULL;
    END;
    RETURN;
  END IF;
  -- In this order, every transaction after this one and before top finds the triggers awake.
  top := coalesce(pg_sequence_last_value('${schema}.awake'), 0);
  own := pg_current_xact_id();
  is_awake := top - own::text::int8 BETWEEN 1 AND ${LOGGED_XIDS};
  seen := pg_current_snapshot();
  marker := ${schema}.marker();
  IF marker.epoch IS NULL THEN
    -- Raising the sequence could make an old marker look good again, so that must be gone first.
    /* @drop-marker */ DELETE FROM ${schema}.log WHERE xid = '0';
    IF FOUND AND NOT is_awake THEN RETURN; END IF;
    IF is_awake THEN
      DELETE FROM ${schema}.log;
      INSERT INTO ${schema}.log (xid, epoch, born, lo, hi, floor, cut, cut_at, oldest) VALUES ('0',
        concat(${IDENTITY}, '/', '${schema}.log'::regclass::oid, '/', /* @unique-epoch */ gen_random_uuid()), clock_timestamp(), own, top::text::xid8, 0, seen, now(), '1');
    END IF;
  ELSE
    IF is_awake AND top > marker.hi::text::int8 THEN
      UPDATE ${schema}.log SET lo = CASE WHEN /* @lo-on-waking */ own > hi THEN own ELSE lo END, hi = top::text::xid8 WHERE xid = '0';
    END IF;
    IF marker.cut_at NOT BETWEEN now() - interval '${KEPT}' AND now() + interval '${KEPT}' THEN
      DELETE FROM ${schema}.log WHERE xid >= marker.oldest AND xid < /* @trim-end */ pg_snapshot_xmax(marker.cut) AND /* @trim-visible */ pg_visible_in_snapshot(xid, marker.cut);
      UPDATE ${schema}.log SET floor = /* @raise-floor */ ${schema}.finished(cut), oldest = /* @next-trim */ pg_snapshot_xmin(cut), cut = seen, cut_at = now() WHERE xid = '0';
    END IF;
  END IF;
  IF NOT is_awake OR top - own::text::int8 < ${AWAKE_XIDS * 0.75} THEN
    PERFORM setval('${schema}.awake', own::text::int8 + ${AWAKE_XIDS});
  END IF;
END $body$;

CREATE OR REPLACE FUNCTION ${schema}.renew(own_id text, own_serial int8, own_lag_ms float8, own_tells text[]) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER ${SAFELY} ${BY_INDEX} AS $body$
DECLARE
  expiry timestamptz := clock_timestamp() + interval '${REGISTRATION_MS} ms';
BEGIN
  PERFORM set_config('synchronous_commit', 'off', true);
  PERFORM ${schema}.tend();
  DELETE FROM ${schema}.processes WHERE id = ANY (ARRAY(
    SELECT id FROM ${schema}.processes WHERE expires_at NOT BETWEEN now() - interval '1 minute' AND now() + interval '1 minute'
    FOR UPDATE SKIP LOCKED));
  UPDATE ${schema}.processes SET serial = own_serial, tells = own_tells, login = session_user, expires_at = expiry
  WHERE id = own_id AND /* @later-renewal */ serial < own_serial;
  IF NOT FOUND THEN
    INSERT INTO ${schema}.processes SELECT own_id, session_user, own_serial, least(own_lag_ms, ${LONGEST_LAG_MS}), own_tells, expiry
    WHERE NOT EXISTS (SELECT FROM ${schema}.processes WHERE id = own_id);
  END IF;
  RETURN ${IDENTITY};
END $body$;

CREATE OR REPLACE FUNCTION ${schema}.leave(own_id text) RETURNS void LANGUAGE sql SECURITY DEFINER ${SAFELY}
AS $body$ DELETE FROM ${schema}.processes WHERE id = own_id AND /* @own-login */ login = session_user /* @ */ $body$;

CREATE OR REPLACE FUNCTION ${schema}.announce() RETURNS void LANGUAGE sql SECURITY DEFINER ${SAFELY}
AS $body$ INSERT INTO ${schema}.log DEFAULT VALUES $body$;

-- It is STABLE, so that the snapshot, the marker, the rows and the registrations are of one instant.
-- Keys are only for roles that may read them.
CREATE OR REPLACE FUNCTION ${schema}.changes_since(since pg_snapshot, known_epoch text) RETURNS json
LANGUAGE plpgsql /* @one-snapshot */ STABLE /* @ */ SECURITY DEFINER ${SAFELY} ${BY_INDEX} AS $body$
DECLARE
  seen pg_snapshot := pg_current_snapshot();
  marker ${schema}.log := ${schema}.marker();
  is_awake boolean := /* @below-hi */ pg_snapshot_xmax(seen) <= marker.hi;
  ended xid8[] := '{}';
  changes json;
  sees_keys boolean;
  total int;
BEGIN
  IF is_awake AND /* @known-epoch */ marker.epoch = known_epoch THEN
    IF seen::text = since::text THEN changes := '[]';
    ELSE
      /* @raise-lo */ marker.lo := greatest(marker.lo::text::int8, pg_sequence_last_value('${schema}.awake') - ${LOGGED_XIDS})::text::xid8;
      IF /* @were-running */ pg_snapshot_xmin(since) < pg_snapshot_xmax(since) THEN
        ended := ARRAY(SELECT xid FROM pg_snapshot_xip(since) xid WHERE pg_visible_in_snapshot(xid, seen));
      END IF;
      IF /* @above-floor */ ${schema}.finished(since) >= marker.floor AND /* @above-lo */ pg_snapshot_xmax(since) >= marker.lo AND /* @running-above-lo */ marker.lo <= ALL (ended) THEN
        sees_keys := has_column_privilege(session_user, '${schema}.log'::regclass, 'keys', 'SELECT');
        SELECT count(*), coalesce(json_agg(json_build_array(family, CASE WHEN /* @sees-keys */ sees_keys OR (
          SELECT /* @row-security */ NOT relrowsecurity AND /* @table-grant */ has_table_privilege(session_user, oid, 'SELECT')
            AND has_schema_privilege(session_user, relnamespace, 'USAGE') FROM pg_class
          WHERE oid = coalesce(pg_partition_root(relation), relation)) THEN keys END, coalesce(columns, -1))), '[]')
        INTO total, changes FROM (
          SELECT relation, family, keys, columns FROM ${schema}.log WHERE /* @first-new */ xid >= pg_snapshot_xmax(since) AND xid < pg_snapshot_xmax(seen)
          UNION ALL SELECT relation, family, keys, columns FROM ${schema}.log WHERE xid = ANY (ended) LIMIT ${MAX_CHECKED_ROWS + 1}) fresh;
        IF /* @many-rows */ total > ${MAX_CHECKED_ROWS} THEN
          SELECT json_agg(json_build_array(family, NULL, -1)) INTO changes FROM (
            SELECT family FROM ${schema}.log WHERE xid >= pg_snapshot_xmax(since) AND xid < pg_snapshot_xmax(seen)
            UNION SELECT family FROM ${schema}.log WHERE xid = ANY (ended)) fresh;
        END IF;
      END IF;
    END IF;
  END IF;
  RETURN json_build_array(${IDENTITY}, CASE WHEN is_awake THEN marker.epoch END, seen::text, ${schema}.finished(seen), changes,
    date_part('epoch', statement_timestamp() - marker.born) * 1000,
    ARRAY(SELECT json_build_array(id, lag_ms, tells) FROM ${schema}.processes WHERE /* @unexpired */ expires_at > statement_timestamp()));
END $body$;

-- The alarm for DDL. A prepared statement that names tables is planned again after any DDL on one of them, and a
-- function that claims to be immutable is then called again. So it gives the time of the last planning.
CREATE OR REPLACE FUNCTION ${schema}.finished_now() RETURNS int8 LANGUAGE plpgsql VOLATILE
AS $body$ BEGIN RETURN ${schema}.finished(pg_catalog.pg_current_snapshot()); END $body$;
CREATE OR REPLACE FUNCTION ${schema}.finished_when_planned() RETURNS int8 LANGUAGE plpgsql IMMUTABLE
AS $body$ BEGIN RETURN ${schema}.finished_now(); END $body$;
CREATE OR REPLACE FUNCTION ${schema}.altered_at(known_at int8) RETURNS int8 LANGUAGE plpgsql VOLATILE AS $body$
DECLARE
  prepared_at int8;
  planned_at int8;
BEGIN
  BEGIN
    EXECUTE 'EXECUTE ${schema}_alarm' INTO prepared_at, planned_at;
    IF prepared_at >= known_at THEN RETURN planned_at; END IF;
    DEALLOCATE ${schema}_alarm;
  EXCEPTION WHEN invalid_sql_statement_name THEN NULL;
  END;
  EXECUTE (
    SELECT format('PREPARE ${schema}_alarm AS SELECT %s::int8, CASE WHEN true THEN ${schema}.finished_when_planned() ELSE cardinality(ARRAY[%s]::regclass[]) END',
      ${schema}.finished(pg_current_snapshot()), string_agg(quote_literal(oid) || '::regclass', ','))
    FROM pg_class WHERE oid >= 16384 AND relkind IN ('r', 'p', 'v', 'c', 'f') AND relpersistence <> 't' AND relnamespace <> '${schema}'::regnamespace);
  EXECUTE 'EXECUTE ${schema}_alarm' INTO prepared_at, planned_at;
  RETURN planned_at;
END $body$;

-- The check. If the same backend finds that no transaction has finished, it leaves out what cannot have changed.
-- Under SERIALIZABLE, reading the log could make the application's writers fail, so it gives null.
CREATE OR REPLACE FUNCTION ${schema}.check_log(since text, known_epoch text, known_at int8, backend int) RETURNS text
LANGUAGE plpgsql VOLATILE AS $body$
BEGIN
  IF /* @check-isolation */ current_setting('transaction_isolation') <> 'read committed' THEN RETURN NULL; END IF;
  RETURN concat('[', CASE WHEN backend = pg_backend_pid() AND /* @none-finished */ pg_current_snapshot()::text = since THEN 'null'
    ELSE ${schema}.changes_since(since::pg_snapshot, known_epoch)::text END,
    ',', ${schema}.altered_at(known_at), ',', pg_backend_pid(), ',', floor(date_part('epoch', statement_timestamp()) * 1000)::int8, ']');
END $body$;`
