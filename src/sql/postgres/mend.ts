/** The SQL by which a running process brings the triggers of its own tables up to date. */
import { SAFELY } from './log.ts'
import { descendantsOf, hashOf, OBSTACLE } from './relations.ts'
import { choicesIn, HINDRANCE, IS_USER_TABLE, isNamedIn } from './selection.ts'
import { isOwnTrigger } from './triggers.ts'
import { isOwnFunction, WITH_PARTITIONS } from './watch.ts'

/** Writers of the table queue behind it for this long. */
const LOCK_TIMEOUT_MS = 50
/** It starts on no further table after this, since checks wait behind it. */
const WORKING_MS = 250
/** A table with more is left to an install, since its writers would wait too long. */
const MAX_PARTITIONS = 500

/** The arguments of the advisory lock under which triggers and grants are changed. */
export const turnOf = (schema: string): string => `hashtext('${schema}')`

export const mendFunction = (schema: string): string => `
-- After an install that named no tables, it does for these what another install would, as far as the caller owns them.
-- It takes JSON with the schema and name of each, which may be a partition, a view or nothing, and gives the number that
-- it has changed, or NULL if it changed none and a lock was in its way. A table whose trigger someone has disabled is
-- left so. It never fails.
CREATE OR REPLACE FUNCTION ${schema}.mend(names text) RETURNS int
LANGUAGE plpgsql ${SAFELY} SET jit = off SET enable_seqscan = off SET lock_timeout = ${LOCK_TIMEOUT_MS} AS $body$
DECLARE
  deadline timestamptz := clock_timestamp() + interval '${WORKING_MS} ms';
  -- A migration that waits for this transaction looks for a deadlock after this long, and must not find it waiting in turn.
  patience_ends timestamptz := least(deadline, now() + current_setting('deadlock_timeout')::interval / 2);
  tables regclass[] := ARRAY(SELECT c.oid FROM json_to_recordset(names::json) AS asked(schema name, name name)
    JOIN pg_namespace n ON nspname = asked.schema JOIN pg_class c ON relnamespace = n.oid AND relname = asked.name
    -- A table that has moved, or has a new owner, has left its function behind.
    UNION SELECT c.oid FROM pg_trigger g JOIN pg_proc p ON p.oid = tgfoid JOIN pg_class c ON c.oid = tgrelid
    WHERE tgparentid = 0 AND ${isOwnTrigger(schema)} AND (pronamespace <> relnamespace OR proowner <> relowner));
  target regclass;
  step text;
  changed int := 0;
  was_held_up boolean := false;
BEGIN
  IF NOT pg_try_advisory_xact_lock(${turnOf(schema)}) THEN RETURN NULL; END IF;
  IF NOT has_function_privilege('public', 'set_config(text, text, boolean)', 'EXECUTE') THEN RETURN 0; END IF;
  -- What prepare_drop has moved here goes back to its table, if that is still there.
  FOR step IN SELECT DISTINCT ON (p.oid) format('ALTER FUNCTION %s SET SCHEMA %s; ALTER FUNCTION %2$s.%I RENAME TO %I',
      p.oid::regprocedure, relnamespace::regnamespace, proname, left(proname, -6) || ${hashOf('pg_get_userbyid(relowner)::text', 6)})
    FROM pg_proc p JOIN pg_trigger ON tgfoid = p.oid JOIN pg_class c ON c.oid = tgrelid
    WHERE pronamespace = '${schema}'::regnamespace AND ${isOwnFunction(schema)} AND tgparentid = 0
  LOOP
    BEGIN EXECUTE step; EXCEPTION WHEN OTHERS THEN NULL; END;
  END LOOP;
  FOR target IN
    SELECT c.oid FROM (
      SELECT DISTINCT coalesce(pg_partition_root(id), id)::oid FROM unnest(tables) asked, unnest(
        CASE WHEN pg_partition_root(asked) IS NULL THEN ${descendantsOf('asked::oid')} ELSE ARRAY[asked::oid] END) id
    ) found(id), LATERAL (SELECT * FROM pg_class WHERE oid = found.id OFFSET 0) c, LATERAL (
      SELECT (array_agg(is_for_all ORDER BY place DESC) FILTER (WHERE is_for_all IS NOT NULL))[1], array_remove(array_agg(name), NULL)
      FROM ${choicesIn(schema)} LEFT JOIN unnest(excluded) name ON true
      WHERE chooser IS NULL OR EXISTS (SELECT FROM pg_roles WHERE rolname = chooser AND pg_has_role(oid, c.relowner, 'USAGE'))
    ) chosen(is_for_all, excluded)
    WHERE is_for_all AND ${IS_USER_TABLE} AND ${HINDRANCE} IS NULL AND ${OBSTACLE} IS NULL AND NOT ${isNamedIn('excluded')}
      AND cardinality(${WITH_PARTITIONS}) <= ${MAX_PARTITIONS + 1}
      AND NOT EXISTS (SELECT FROM pg_trigger g WHERE tgrelid = c.oid AND tgenabled = 'D' AND ${isOwnTrigger(schema)})
  LOOP
    PERFORM set_config('lock_timeout', CASE WHEN changed > 0 THEN 1
      ELSE greatest(1, least(${LOCK_TIMEOUT_MS}, date_part('epoch', patience_ends - clock_timestamp()) * 1000))::int END::text, true);
    BEGIN
      changed := changed + ${schema}.watch_table(target, true)::int;
    EXCEPTION WHEN lock_not_available THEN was_held_up := true; WHEN OTHERS THEN NULL;
    END;
    EXIT WHEN changed > 0 AND clock_timestamp() > deadline;
  END LOOP;
  -- If this fails, the triggers are undone too, since they might show keys to a role that may not read them.
  PERFORM ${schema}.regrant('{}');
  BEGIN
    PERFORM ${schema}.sweep();
  EXCEPTION WHEN OTHERS THEN NULL;
  END;
  RETURN CASE WHEN changed > 0 OR NOT was_held_up THEN changed END;
EXCEPTION WHEN lock_not_available THEN RETURN NULL; WHEN OTHERS THEN RETURN 0;
END $body$;`
