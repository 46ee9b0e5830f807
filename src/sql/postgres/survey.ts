/**
 * The SQL of the functions that tell whether the catalog has changed. They go by the versions (`xmin`) of its rows, so
 * that a change which is undone between two looks still shows.
 */
import { FIRST_USER_OID } from '../../base/postgres.ts'
import { RELATION_VERSIONS, TYPE_VERSIONS, typesOf } from '../../base/table-fingerprint.ts'
import { SAFELY } from './log.ts'
import { descendantsOf } from './relations.ts'

export const SURVEY_FUNCTIONS = ['version_of', 'survey']

const sumOf = (parts: string): string =>
  `(SELECT coalesce(sum(hashtextextended(part, 0)), 0)::text FROM (${parts}) parts(part))`

/**
 * Roles that own nothing here, are granted nothing and belong to no other cannot change a result. A membership or an
 * attribute that was given and taken back leaves no version behind, and shows only in the server's statistics.
 */
const databaseParts = (schema: string): string => `
  WITH mattering(id) AS (
    SELECT refobjid FROM pg_shdepend WHERE refclassid = 1260 AND dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND (classid <> 1259 OR objid NOT IN (SELECT oid FROM pg_class WHERE relpersistence = 't'))
    UNION SELECT member FROM pg_auth_members UNION SELECT oid FROM pg_roles WHERE rolsuper OR rolbypassrls OR oid < ${FIRST_USER_OID})
  SELECT concat('m', roleid, ' ', member, ' ', xmin) FROM pg_auth_members WHERE roleid IN (SELECT id FROM mattering)
  UNION ALL SELECT concat('r', oid, rolname, rolsuper, rolinherit, rolbypassrls) FROM pg_roles WHERE oid IN (SELECT id FROM mattering)
  UNION ALL SELECT concat('u', pg_stat_get_tuples_updated('pg_authid'::regclass), ' ', pg_stat_get_tuples_deleted('pg_auth_members'::regclass))
  UNION ALL SELECT concat('g', nspacl, relowner, CASE WHEN relname = 'awake' THEN relacl END, (
      SELECT string_agg(grantee::text, ' ' ORDER BY grantee) FROM pg_attribute, aclexplode(attacl) WHERE attrelid = c.oid AND attname = 'family'))
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relname IN ('log', 'awake') AND nspname = '${schema}'
  UNION ALL SELECT concat('k', oid, ' ', xmin) FROM pg_cast WHERE oid >= ${FIRST_USER_OID}
  UNION ALL SELECT concat('l', oid, ' ', xmin) FROM pg_collation WHERE oid >= ${FIRST_USER_OID}
  UNION ALL SELECT concat('f', oid, ' ', xmin) FROM pg_ts_config
  UNION ALL SELECT concat('w', oid, ' ', xmin) FROM pg_ts_dict
  UNION ALL SELECT concat('x', mapcfg, ' ', count(*), ' ', sum(xmin::text::int8)) FROM pg_ts_config_map GROUP BY mapcfg
  UNION ALL SELECT concat('d', datdba) FROM pg_database WHERE datname = current_database()`

/** Code that matches may set something for its session. */
const SETS_SESSION = String.raw`set_config|pg_settings|\mtemp(orary)*\M|pg_temp\.|\mexecute\M|(^|;|\m(begin|then|else|loop)|\*/|--[^\n]*\n)\s*(set|reset|discard)\M`

/** The stored expressions that a write may evaluate. 2078 is `set_config`. */
const CALLS_SET_CONFIG = `EXISTS (SELECT FROM (
  SELECT adbin::text FROM pg_attrdef UNION ALL SELECT conbin::text FROM pg_constraint UNION ALL SELECT tgqual::text FROM pg_trigger WHERE tgname !~ '^pgunstale'
  UNION ALL SELECT unnest(ARRAY[polqual::text, polwithcheck::text]) FROM pg_policy
  UNION ALL SELECT proargdefaults::text FROM pg_proc WHERE oid >= ${FIRST_USER_OID}
  UNION ALL SELECT concat(ev_qual, ev_action) FROM pg_rewrite WHERE oid >= ${FIRST_USER_OID}
  ) trees(tree) WHERE tree LIKE '%:funcid 2078 %')`

export const surveyFunctions = (schema: string): string => `
CREATE OR REPLACE FUNCTION ${schema}.version_of(kind text, wanted name, path name[]) RETURNS text
LANGUAGE plpgsql STABLE ${SAFELY} SET jit = off SET plan_cache_mode = force_generic_plan AS $body$
DECLARE
  schemas oid[] := ARRAY(SELECT oid FROM pg_namespace WHERE nspname = ANY (path));
  ids oid[];
  homes oid[];
  members oid[];
  parts text;
BEGIN
  CASE kind
  WHEN 'database' THEN RETURN ${sumOf(databaseParts(schema))};
  WHEN 'routines' THEN RETURN (${CALLS_SET_CONFIG} OR EXISTS (
    SELECT FROM pg_proc JOIN pg_language l ON l.oid = prolang
    WHERE pg_proc.oid >= ${FIRST_USER_OID} AND lanname NOT IN ('c', 'internal') AND prorettype <> 'event_trigger'::regtype
      AND proname !~ '^pgunstale' AND pronamespace::regnamespace::text !~ '^pgunstale'
      AND (lanname NOT IN ('sql', 'plpgsql') OR coalesce(pg_get_function_sqlbody(pg_proc.oid), prosrc) ~* $pattern$${SETS_SESSION}$pattern$)))::text;
  WHEN 'relation' THEN
    SELECT array_agg(oid), array_agg(relnamespace) INTO ids, homes FROM pg_class WHERE relname = wanted AND relnamespace = ANY (schemas);
    members := ARRAY(SELECT unnest(${descendantsOf('id')}) FROM unnest(ids) id);
    parts := ${sumOf(`
      WITH RECURSIVE fp_table(id) AS (SELECT unnest(ids)), ${typesOf('fp_table')}
      SELECT version FROM fp_table, ${RELATION_VERSIONS}
      UNION ALL SELECT version FROM fp_types, ${TYPE_VERSIONS}
      UNION ALL SELECT DISTINCT concat('i', indkey, indclass, indisunique, indpred IS NULL, indrelid = ANY (ids)) FROM pg_index WHERE indrelid = ANY (members) AND indisvalid
      UNION ALL SELECT concat('c', oid, ' ', xmin, ' ', relfilenode) FROM pg_class WHERE oid = ANY (members)
      UNION ALL SELECT concat('h', inhrelid, ' ', xmin) FROM pg_inherits WHERE inhrelid = ANY (members)
      UNION ALL SELECT concat('s', srrelid) FROM pg_subscription_rel WHERE srrelid = ANY (members)
      UNION ALL SELECT concat('g', oid, ' ', xmin, ' ', (SELECT xmin FROM pg_proc WHERE oid = tgfoid)) FROM pg_trigger
        WHERE tgrelid = ANY (members) AND NOT tgisinternal OR tgrelid = ANY (members) AND tgparentid <> 0`)};
  WHEN 'function' THEN
    SELECT array_agg(oid), array_agg(pronamespace) INTO ids, homes FROM pg_proc WHERE proname = wanted AND pronamespace = ANY (schemas);
    parts := ${sumOf(`
      WITH signature(type) AS (
        SELECT unnest(coalesce(proallargtypes, proargtypes::oid[]) || prorettype) FROM pg_proc WHERE oid = ANY (ids) AND oid >= ${FIRST_USER_OID}
      ), fp_table(id) AS (SELECT typrelid FROM signature JOIN pg_type ON oid = type WHERE typrelid <> 0)
      SELECT concat(oid, ' ', xmin) FROM pg_proc WHERE oid = ANY (ids)
      UNION ALL SELECT version FROM (
        SELECT unnest(ARRAY[oid, typelem, typbasetype]) FROM signature JOIN pg_type ON oid = type
        UNION SELECT atttypid FROM fp_table JOIN pg_attribute ON attrelid = id) used(id), ${TYPE_VERSIONS}`)};
  WHEN 'operator' THEN
    SELECT string_agg(concat(oid, ' ', xmin, ' ', (SELECT xmin FROM pg_proc WHERE oid = oprcode)), ' ' ORDER BY oid), array_agg(oprnamespace)
    INTO parts, homes FROM pg_operator WHERE oprname = wanted AND oprnamespace = ANY (schemas) AND oid >= ${FIRST_USER_OID};
  WHEN 'type' THEN
    SELECT array_agg(oid), array_agg(typnamespace) INTO ids, homes FROM pg_type WHERE typname = wanted AND typnamespace = ANY (schemas);
    parts := ${sumOf(`SELECT concat(oid, ' ', xmin) FROM pg_type WHERE oid = ANY (ids) UNION ALL SELECT version FROM unnest(ids) id, ${TYPE_VERSIONS}`)};
  END CASE;
  RETURN hashtextextended(concat(parts, ARRAY(SELECT concat(oid, nspname, nspacl, nspowner) FROM pg_namespace WHERE oid = ANY (homes) ORDER BY oid)), 0);
END $body$;

-- The digest covers what the alarm does not. The versions of the names are left out if it is the known one.
CREATE OR REPLACE FUNCTION ${schema}.survey(names text, known_digest text) RETURNS json
LANGUAGE plpgsql STABLE ${SAFELY} SET jit = off AS $body$
DECLARE
  lasting oid[] := ARRAY(SELECT oid FROM pg_namespace WHERE nspname !~ '^pg_(toast_)*temp_');
  -- Roles and casts decide what any name stands for, such as which of a table's policies apply.
  common text := ${schema}.version_of('database', '', '{}');
  digest text := common || ${sumOf(`
    SELECT concat('n', oid, ' ', xmin) FROM pg_namespace WHERE oid = ANY (lasting)
    UNION ALL SELECT concat('c', oid, relname, relnamespace) FROM pg_class
      WHERE oid >= ${FIRST_USER_OID} AND relpersistence <> 't' AND relkind NOT IN ('i', 'I', 't')
    UNION ALL SELECT concat('p', oid, ' ', xmin) FROM pg_proc WHERE oid >= ${FIRST_USER_OID} AND pronamespace = ANY (lasting)
    UNION ALL SELECT concat('t', oid, ' ', xmin) FROM pg_type
      WHERE oid >= ${FIRST_USER_OID} AND typrelid = 0 AND typelem = 0 AND typnamespace = ANY (lasting)
    UNION ALL SELECT concat('e', oid, ' ', xmin) FROM pg_enum
    UNION ALL SELECT concat('o', oid, ' ', xmin) FROM pg_operator WHERE oid >= ${FIRST_USER_OID}
    UNION ALL SELECT concat('s', srrelid) FROM pg_subscription_rel`)};
BEGIN
  RETURN json_build_object('finished', ${schema}.finished(pg_current_snapshot()), 'digest', digest, 'versions',
    CASE WHEN digest IS DISTINCT FROM known_digest THEN ARRAY(
      SELECT CASE name ->> 0 WHEN 'database' THEN common WHEN 'routines' THEN ${schema}.version_of('routines', '', '{}')
        ELSE hashtextextended(common || ${schema}.version_of(name ->> 0, (name ->> 1)::name, ARRAY(SELECT json_array_elements_text(name -> 2))::name[]), 0)::text END
      FROM json_array_elements(names::json) WITH ORDINALITY asked(name, place) ORDER BY place) END);
END $body$;`
