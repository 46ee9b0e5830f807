/** The SQL of the functions that put the trigger on a table, and that sweep up after triggers which are gone. */
import { SAFELY } from './log.ts'
import { descendantsOf, FAMILY, functionNameOf, hashOf, IS_UNALTERED, rootOf } from './relations.ts'
import { bodyOf, COUNTING, isOwnTrigger } from './triggers.ts'

/** An array of `c` and its partitions. */
export const WITH_PARTITIONS = `CASE c.relkind WHEN 'p' THEN ${descendantsOf('c.oid')} ELSE ARRAY[c.oid] END`

/** A FROM item `g` with this prefix's triggers on these tables. */
export const triggersOn = (schema: string, tables: string): string => `(
  SELECT g.* FROM unnest(${tables}) WITH ORDINALITY members(id, place), LATERAL (SELECT * FROM pg_trigger WHERE tgrelid = id OFFSET 0) g
  WHERE ${isOwnTrigger(schema)} ORDER BY place) g`

/**
 * A FROM item `wanted`, with what the table `c` should have. Its function is in its schema and belongs to its owner, so
 * that a dump of that schema restores. Tables with the same columns share it. Its trigger keeps the name that it has.
 */
export const wantedOf = (schema: string): string => `LATERAL (
  SELECT *, (${functionNameOf(schema, 'body')} || '_' || ${hashOf('pg_get_userbyid(c.relowner)::text', 6)})::name AS function_name
  FROM (
    SELECT ${bodyOf(schema, 'c.oid')} AS body, ${hashOf(rootOf('c.oid'), 10)} AS family, ${WITH_PARTITIONS} AS tables,
      (SELECT min(tgname::text)::name FROM pg_trigger g WHERE tgrelid = c.oid AND tgname ~ '^${schema}_[0-9a-f]{10}$') AS trigger_name
    OFFSET 0) parts OFFSET 0) wanted`

/** The function of `wanted`, if it is there as it should be. */
const WANTED_FUNCTION = `(
  SELECT oid FROM pg_proc WHERE proname = wanted.function_name AND pronamespace = c.relnamespace AND prosrc = wanted.body AND prosecdef
    AND pronargs = 0 AND pg_has_role(proowner, c.relowner, 'USAGE'))`

/** A condition on `c` and `wanted`. */
export const isUpToDate = (schema: string): string => `cardinality(wanted.tables) = (
  SELECT count(*) FROM ${triggersOn(schema, 'wanted.tables')}
  WHERE tgname = wanted.trigger_name AND tgfoid = ${WANTED_FUNCTION} AND ${FAMILY} = wanted.family AND ${IS_UNALTERED})`

/** A condition on `g`, `c` and `wanted`: the trigger is of 0.2, or a partition had it before it was attached. */
export const IS_STRAY = 'g.tgparentid = 0 AND (g.tgrelid <> c.oid OR g.tgname IS DISTINCT FROM wanted.trigger_name)'

/** A condition on a row of `pg_proc`. */
export const isOwnFunction = (schema: string): string => `proname ~ '^${schema}_[0-9a-f]{16}_[0-9a-f]{6}$'`

export const WATCH_FUNCTIONS = ['watch_table', 'sweep']

export const watchFunctions = (schema: string): string => `
-- Puts the trigger on a table, unless it has it, and says whether it did. Partitions inherit it, now and later.
CREATE OR REPLACE FUNCTION ${schema}.watch_table(target regclass, is_mending boolean) RETURNS boolean
LANGUAGE plpgsql ${SAFELY} SET jit = off SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $body$
DECLARE
  it record;
  step text;
BEGIN
  SELECT wanted.*, c.relkind, c.relowner, format('%s.%I', c.relnamespace::regnamespace, function_name) AS report,
    ${WANTED_FUNCTION} IS NOT NULL AS has_function, ${isUpToDate(schema)} AS is_up_to_date,
    ARRAY(SELECT format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass) FROM ${triggersOn(schema, 'wanted.tables')}
      WHERE ${IS_STRAY} AND NOT is_mending) AS removals
  INTO it FROM pg_class c, ${wantedOf(schema)} WHERE c.oid = target;
  IF NOT FOUND THEN RETURN false; END IF;
  FOREACH step IN ARRAY it.removals LOOP EXECUTE step; END LOOP;
  IF it.is_up_to_date THEN RETURN it.removals <> '{}'; END IF;

  IF is_mending THEN
    -- The shortest timeout stands for not waiting at all.
    EXECUTE format('LOCK ONLY %s IN SHARE ROW EXCLUSIVE MODE %s', target, CASE current_setting('lock_timeout') WHEN '1ms' THEN 'NOWAIT' END);
    SET LOCAL lock_timeout = 1;
    IF it.relkind = 'p' THEN EXECUTE format('LOCK %s IN SHARE ROW EXCLUSIVE MODE NOWAIT', target); END IF;
  END IF;
  IF it.trigger_name IS NULL THEN
    -- Attaching a table fails if its trigger is named like its parent's, and a renamed table keeps its trigger. A restore
    -- that is under way fails if the name in its dump is taken.
    it.trigger_name := '${schema}_' || ${hashOf('concat(it.relkind, target)', 10)};
    IF is_mending OR it.relkind = 'p' AND EXISTS (SELECT FROM pg_trigger WHERE tgname = it.trigger_name) THEN
      it.trigger_name := '${schema}_' || ${hashOf('gen_random_uuid()::text', 10)};
    END IF;
  END IF;
  IF NOT it.has_function THEN
    EXECUTE format('CREATE OR REPLACE FUNCTION %s() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER ${SAFELY} AS %L', it.report, it.body);
    -- Whoever owns the table later needs this to add a partition.
    EXECUTE format('GRANT EXECUTE ON FUNCTION %s() TO PUBLIC', it.report);
    BEGIN
      EXECUTE format('ALTER FUNCTION %s() OWNER TO %s', it.report, it.relowner::regrole);
    EXCEPTION WHEN insufficient_privilege THEN NULL;
    END;
  END IF;
  EXECUTE format('CREATE OR REPLACE TRIGGER %s AFTER INSERT OR UPDATE OR DELETE ON %s FOR EACH ROW WHEN (%s) EXECUTE FUNCTION %s(%L)',
    it.trigger_name, target, format($pattern$${COUNTING}$pattern$, '${schema}.rows_' || it.family), it.report, it.family);
  EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %s', target, it.trigger_name);
  RETURN true;
END $body$;

CREATE OR REPLACE FUNCTION ${schema}.sweep() RETURNS void LANGUAGE plpgsql ${SAFELY} AS $body$${sweeping(schema)}$body$;`

/** A block that drops the trigger functions, of any release, that no trigger uses. They keep their schemas from being dropped. */
export const sweeping = (schema: string): string => `
DECLARE
  unused regprocedure;
BEGIN
  FOR unused IN SELECT oid FROM pg_proc p WHERE prorettype = 'trigger'::regtype AND pg_has_role(proowner, 'USAGE')
    AND (${isOwnFunction(schema)} OR pronamespace = to_regnamespace('${schema}') AND proname ~ '^report_[0-9a-f]{16}$')
    AND has_schema_privilege(pronamespace, 'USAGE') AND NOT EXISTS (SELECT FROM pg_depend WHERE refclassid = 1255 AND refobjid = p.oid OFFSET 0)
  LOOP EXECUTE format('DROP FUNCTION %s', unused); END LOOP;
END`
