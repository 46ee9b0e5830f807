/**
 * Questions to the catalog. They are asked on the cache's own connection, so each resolves its name itself, by the role
 * and the search path of the session that it is for.
 */
import { FIRST_USER_OID } from '../../base/postgres.ts'
import type { FactsByKind } from '../analysis/facts.ts'
import type { Question } from '../core/server.ts'
import { SAFELY } from './log.ts'
import { COLUMN_TYPE, descendantsOf, keyTypeOf, OBSTACLE, reportedBy, triggersOf } from './relations.ts'

const IS_BUILT_IN = `(p.oid < ${FIRST_USER_OID} AND p.pronamespace = 11)`
/** Of the function `p`. A user's own claim that a function is immutable is not checked by the server. */
const IS_KNOWN = `(${IS_BUILT_IN} OR p.provolatile = 'i' AND EXISTS (
  SELECT FROM pg_depend WHERE classid = 1255 AND objid = p.oid AND deptype = 'e'))`

/** Of the type `t` or its elements. */
const IS_TEMPORAL = '(ARRAY[t.oid, t.typelem] && ARRAY[1082, 1114, 1184, 3908, 3910, 3912, 4533, 4534, 4535]::oid[])'
const IS_UNSAFE = `(t.typnamespace = 11 AND t.typname ~ '^_*(reg|aclitem)' OR EXISTS (
  SELECT FROM pg_cast c JOIN pg_proc p ON p.oid = castfunc
  WHERE c.oid >= ${FIRST_USER_OID} AND ARRAY[castsource, casttarget] && ARRAY[t.oid, t.typelem] AND NOT ${IS_KNOWN}))`

/**
 * A FROM item with the `id` and `place` of each schema in which the name is looked for. A schema that is named is searched
 * even if the role may not use it, as a view's tables may be in one.
 */
const SCHEMAS = `(SELECT oid, nspname, place FROM unnest(asked_path) WITH ORDINALITY path(name, place) JOIN pg_namespace ON nspname = name
  WHERE cardinality(asked_path) = 1 OR has_schema_privilege(asked_role, oid, 'USAGE')) schemas(id, name, place)`

/** Of the table `c`, if it has row-level security. */
const BINDS_ROLE = `(SELECT NOT (rolsuper OR rolbypassrls) FROM pg_roles WHERE rolname = asked_role)
  AND (c.relforcerowsecurity OR NOT pg_has_role(asked_role, c.relowner, 'USAGE'))`

const columnNames = (numbers: string): string => `ARRAY(
  SELECT coalesce(attname, '') FROM unnest(${numbers}) WITH ORDINALITY numbers(number, place)
  LEFT JOIN pg_attribute ON attrelid = c.oid AND attnum = number ORDER BY place)`

const relationQuery = (schema: string): string => `
  SELECT c.oid::int8 AS id, schemas.name AS schema, c.relname AS name, ${OBSTACLE} AS obstacle, ${triggersOf(schema)} AS triggers,
    CASE WHEN c.relkind = 'v' THEN pg_get_viewdef(c.oid) END AS definition,
    has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(c.relnamespace, 'USAGE') AND NOT row_security_active(c.oid)
      AND (c.relkind = 'p' OR NOT c.relhassubclass) AS "isReadable",
    CASE WHEN c.relrowsecurity THEN ${BINDS_ROLE} END AS "bindsRole",
    CASE WHEN c.relrowsecurity THEN ARRAY(
      SELECT json_build_object('condition', pg_get_expr(polqual, polrelid), 'appliesToRole', ${BINDS_ROLE}
        AND EXISTS (SELECT FROM unnest(polroles) id WHERE CASE id WHEN 0 THEN true ELSE pg_has_role(asked_role, id, 'USAGE') END))
      FROM pg_policy WHERE polrelid = c.oid AND polcmd IN ('r', '*') AND polqual IS NOT NULL) END AS policies,
    ARRAY(
      SELECT to_json(${columnNames('indkey[0:indnkeyatts - 1]')}) FROM pg_index JOIN pg_class i ON i.oid = indexrelid
      WHERE indrelid = c.oid AND indisvalid AND indpred IS NULL AND i.relam = 403 AND NOT EXISTS (
        SELECT FROM unnest(indkey[0:indnkeyatts - 1], indcollation::oid[]) keys(number, collated)
        JOIN pg_attribute ON attrelid = c.oid AND attnum = number WHERE collated <> attcollation)) AS indexes,
    ARRAY(
      SELECT DISTINCT coalesce(attname, '') FROM pg_partitioned_table CROSS JOIN unnest(partattrs::int2[]) number
      LEFT JOIN pg_attribute ON attrelid = partrelid AND attnum = number WHERE partrelid = ANY (members.ids)) AS "partitionKey",
    ARRAY(
      SELECT DISTINCT oprname FROM pg_index JOIN pg_opclass k ON k.oid = ANY (indclass) AND opcmethod >= ${FIRST_USER_OID}
      JOIN pg_amop ON amopfamily = opcfamily JOIN pg_operator o ON o.oid = amopopr AND o.oid >= ${FIRST_USER_OID}
      WHERE indrelid = ANY (members.ids)) AS "searchOperators",
    ARRAY(
      SELECT json_build_object('name', a.attname, 'keyType', ${keyTypeOf('a.attcollation')},
        'isTemporal', ${IS_TEMPORAL}, 'hasZone', CASE t.oid WHEN 1184 THEN true WHEN 1114 THEN false END, 'isUnsafe', ${IS_UNSAFE},
        'rank', CASE WHEN t.typtype = 'e' THEN 4 ELSE coalesce((
          SELECT min(CASE indnkeyatts WHEN 1 THEN 0 ELSE 1 END) FROM pg_index
          WHERE indrelid = c.oid AND indisunique AND indkey[indnkeyatts - 1] = a.attnum), 2) END)
      FROM pg_attribute a ${COLUMN_TYPE}
      WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum) AS columns
  FROM (SELECT * FROM pg_class c JOIN ${SCHEMAS} ON id = c.relnamespace WHERE c.relname = asked_name ORDER BY place LIMIT 1) c,
    LATERAL (SELECT c.name) schemas, LATERAL (SELECT ${descendantsOf('c.oid')} OFFSET 0) members(ids)`

const queriesOf = (schema: string): Record<keyof FactsByKind, string> => ({
  relation: relationQuery(schema),
  // A function that sets anything but its search path, or is an aggregate, hides what it does.
  function: `
    SELECT ARRAY(SELECT json_build_object(
      'minArguments', pronargs - pronargdefaults, 'maxArguments', CASE WHEN provariadic = 0 THEN pronargs END,
      'isKnown', ${IS_KNOWN}, 'isBuiltIn', ${IS_BUILT_IN}, 'isImmutable', provolatile = 'i',
      'body', CASE WHEN NOT ${IS_BUILT_IN} AND prolang = 14 AND prokind = 'f'
        AND NOT EXISTS (SELECT FROM unnest(proconfig) setting WHERE setting NOT LIKE 'search\\_path=%')
        THEN CASE WHEN prosqlbody IS NULL THEN prosrc ELSE regexp_replace(regexp_replace(pg_get_function_sqlbody(p.oid),
          '^RETURN ', 'SELECT '), '^BEGIN ATOMIC(.*)END$', '\\1') END END,
      'defaults', pg_get_expr(proargdefaults, 0), 'definer', CASE WHEN prosecdef THEN pg_get_userbyid(proowner) END,
      'searchPath', (SELECT substr(setting, 13) FROM unnest(proconfig) setting WHERE setting LIKE 'search\\_path=%'))
    FROM pg_proc p JOIN ${SCHEMAS} ON id = p.pronamespace WHERE p.proname = asked_name) AS overloads`,
  operator: `
    SELECT coalesce(bool_or(o.oid >= ${FIRST_USER_OID} AND NOT ${IS_KNOWN}), false) AS "isUnsafe",
      coalesce(bool_or(o.oid < ${FIRST_USER_OID}), true) AS "isBuiltIn"
    FROM pg_operator o JOIN ${SCHEMAS} ON id = o.oprnamespace JOIN pg_proc p ON p.oid = o.oprcode WHERE o.oprname = asked_name`,
  // A domain's checks and a row type's fields can hide anything, and a time with a zone takes today's offset.
  type: `
    SELECT ${keyTypeOf('t.typcollation')} AS "keyType", ${IS_TEMPORAL} OR t.oid IN (1083, 1183) AS "isTemporal",
      ${IS_UNSAFE} OR t.oid IN (1266, 1270) OR t.oid >= ${FIRST_USER_OID} AND (t.typtype NOT IN ('b', 'e') OR t.typcategory = 'A') AS "isUnsafe"
    FROM pg_type t JOIN ${SCHEMAS} ON id = t.typnamespace WHERE t.typname = asked_name ORDER BY place LIMIT 1`,
})

/** A function, so that each backend plans these long queries once. It takes `Question`s, and gives values for `readFacts`. */
export const factsFunction = (schema: string): string => `
CREATE OR REPLACE FUNCTION ${schema}.facts(questions text) RETURNS json
LANGUAGE plpgsql STABLE ${SAFELY} SET jit = off SET plan_cache_mode = force_generic_plan SET lock_timeout = 100 AS $body$
DECLARE
  asked_kind text;
  asked_name name;
  asked_role name;
  asked_path name[];
  answers json[] := '{}';
BEGIN
  FOR asked_kind, asked_name, asked_role, asked_path IN
    SELECT * FROM json_to_recordset(questions::json) AS asked(kind text, name name, role name, path name[])
  LOOP
    CASE asked_kind${Object.entries(queriesOf(schema))
      .map(
        ([kind, query]) =>
          `\n    WHEN '${kind}' THEN answers := answers || (SELECT row_to_json(answer) FROM (${query}) answer);`,
      )
      .join('')}
    END CASE;
  END LOOP;
  RETURN to_json(answers);
END $body$;`

export function readFacts({ kind }: Question, facts: ReturnType<JSON['parse']>): FactsByKind[keyof FactsByKind] {
  if (kind === 'function') return facts.overloads
  return kind === 'relation' && facts ? { ...facts, triggers: reportedBy(facts.triggers) } : facts
}
