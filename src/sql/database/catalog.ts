/** Questions to the catalog. They are asked on the application's connection, so that names resolve as they do there. */

import { FIRST_USER_OID, quoteName, quoteText } from '../../base/postgres.ts'
import { RELATION_VERSIONS, TYPE_VERSIONS } from '../../base/table-fingerprint.ts'
import type { FactsByKind, RelationFacts } from '../analysis/facts.ts'
import { MAY_COMMIT } from '../analysis/statement.ts'
import { COLUMN_TYPE, familyOf, keyTypeOf, readArguments, triggerArgumentsOf } from './objects.ts'
import { STATE } from './session.ts'

/** Of the function `p`. A user's own claim that a function is immutable is not checked by the server. */
const IS_KNOWN = `(p.oid < ${FIRST_USER_OID} AND p.pronamespace = 11 OR p.provolatile = 'i' AND EXISTS (
  SELECT FROM pg_catalog.pg_depend WHERE classid = 1255 AND objid = p.oid AND deptype = 'e'))`

/** Of the type `t` or its elements. */
const IS_TEMPORAL = '(ARRAY[t.oid, t.typelem] && ARRAY[1082, 1114, 1184, 3908, 3910, 3912, 4533, 4534, 4535]::oid[])'
const IS_UNSAFE = `(t.typnamespace = 11 AND t.typname ~ '^_?(reg|aclitem)' OR EXISTS (
  SELECT FROM pg_catalog.pg_cast c JOIN pg_catalog.pg_proc p ON p.oid = castfunc
  WHERE c.oid >= ${FIRST_USER_OID} AND ARRAY[castsource, casttarget] && ARRAY[t.oid, t.typelem] AND NOT ${IS_KNOWN}))`

/** Why the relation `c` cannot be cached, whatever its triggers. */
export const OBSTACLE = `CASE
  WHEN c.oid < ${FIRST_USER_OID} THEN 'is a system catalog'
  WHEN c.relpersistence = 't' THEN 'is temporary'
  WHEN c.relkind = 'v' THEN NULL
  WHEN c.relkind = 'm' THEN 'is a materialized view'
  WHEN c.relkind NOT IN ('r', 'p', 'f') THEN 'is not a table'
  ELSE (
    SELECT min(CASE
      WHEN m.relkind = 'f' THEN 'is or has a foreign table'
      WHEN m.relpersistence <> 'p' THEN 'is or has an unlogged or temporary table'
      WHEN m.relrowsecurity THEN 'has row-level security'
      WHEN EXISTS (SELECT FROM pg_catalog.pg_subscription_rel WHERE srrelid = m.oid) THEN 'is written by a subscription'
    END) FROM pg_catalog.pg_class m WHERE m.oid = ANY (ARRAY(${familyOf('c.oid')})))
  END`

/** The arguments of the triggers on each member of the family of `c`, for `familyTriggers`. */
export const familyArguments = (schema: string): string =>
  `ARRAY(SELECT DISTINCT ${triggerArgumentsOf(schema, 'member')} FROM unnest(ARRAY(${familyOf('c.oid')})) member)`

/** A write to any member may change what another shows, so only the columns that all of them report count. */
export function familyTriggers(members: readonly (string | null)[]): RelationFacts['triggers'] {
  if (members.includes(null)) return null
  const all = (members as string[]).map(readArguments)
  const [family, ...columns] = all[0]
  if (all.some(([other]) => other !== family)) return null
  return { family, columns: columns.filter((column) => all.every((other) => other.includes(column, 1))) }
}

function relationQuery(name: readonly string[], schema: string): string {
  return `SELECT n.nspname AS schema, c.relname AS name, ${OBSTACLE} AS obstacle,
      CASE WHEN c.relkind = 'v' THEN pg_catalog.pg_get_viewdef(c.oid) END AS definition,
      pg_catalog.has_table_privilege(c.oid, 'SELECT') AS "isReadable", ${familyArguments(schema)} AS triggers,
      ARRAY(
        SELECT pg_catalog.json_build_object('name', a.attname, 'keyType', ${keyTypeOf('a.attcollation')},
          'isTemporal', ${IS_TEMPORAL}, 'isUnsafe', ${IS_UNSAFE},
          'rank', CASE WHEN t.typtype = 'e' THEN 4 ELSE coalesce((
            SELECT min(CASE indnkeyatts WHEN 1 THEN 0 ELSE 1 END) FROM pg_catalog.pg_index
            WHERE indrelid = c.oid AND indisunique AND indkey[indnkeyatts - 1] = a.attnum), 2) END)
        FROM pg_catalog.pg_attribute a ${COLUMN_TYPE}
        WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum) AS columns
    FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relname = ${quoteText(name.at(-1) as string)} AND ${isNamed(name, 'c.relnamespace', 'pg_table_is_visible(c.oid)')}`
}

/** Unlike `to_regclass`, this is no error in a schema that the role may not use, as a view's tables may be. */
function isNamed(name: readonly string[], namespace: string, isVisible: string): string {
  if (name.length === 1) return `pg_catalog.${isVisible}`
  return `${namespace} = pg_catalog.to_regnamespace(${quoteText(quoteName(name.at(-2)))})`
}

const QUERIES: Record<keyof FactsByKind, (name: readonly string[], schema: string) => string> = {
  relation: relationQuery,
  function: (name) => `
    SELECT count(*) > 0 AS exists, coalesce(bool_and(${IS_KNOWN}), ${name.at(-2) !== 'pg_temp'}) AS "isKnown",
      bool_and(p.provolatile = 'i') AS "isImmutable"
    FROM pg_catalog.pg_proc p
    WHERE p.proname = ${quoteText(name.at(-1) as string)} AND ${isNamed(name, 'p.pronamespace', 'pg_function_is_visible(p.oid)')}`,
  operator: (name) => `
    SELECT count(*) > 0 AS "isUnsafe" FROM pg_catalog.pg_operator o JOIN pg_catalog.pg_proc p ON p.oid = o.oprcode
    WHERE o.oprname = ${quoteText(name.at(-1) as string)} AND o.oid >= ${FIRST_USER_OID} AND NOT ${IS_KNOWN}
      AND ${isNamed(name, 'o.oprnamespace', 'pg_operator_is_visible(o.oid)')}`,
  // A domain's checks and a row type's fields can hide anything, and a time with a zone takes today's offset.
  type: (name) => `
    SELECT ${keyTypeOf('t.typcollation')} AS "keyType", ${IS_TEMPORAL} OR t.oid IN (1083, 1183) AS "isTemporal",
      ${IS_UNSAFE} OR t.oid IN (1266, 1270) OR t.oid >= ${FIRST_USER_OID} AND (t.typtype NOT IN ('b', 'e') OR t.typcategory = 'A') AS "isUnsafe"
    FROM pg_catalog.pg_type t
    WHERE t.typname = ${quoteText(name.at(-1) as string)} AND ${isNamed(name, 't.typnamespace', 'pg_type_is_visible(t.oid)')}`,
}

export interface Question {
  readonly kind: keyof FactsByKind
  readonly name: readonly string[]
}

/** One row, with a column for each question, and then the state of the session that answered. */
export function factsQuery(questions: readonly Question[], schema: string): string {
  const answers = questions.map(
    ({ kind, name }) => `(SELECT pg_catalog.row_to_json(found) FROM (${QUERIES[kind](name, schema)}) found)`,
  )
  // The planner overrates these queries, and compiling them would take a second.
  return `SET LOCAL jit = off; SELECT ${answers.join(', ')}, ${STATE}`
}

export function readFacts({ kind }: Question, answer: string | null): FactsByKind[keyof FactsByKind] {
  const facts = JSON.parse(answer ?? 'null')
  return kind === 'relation' && facts ? { ...facts, triggers: familyTriggers(facts.triggers) } : facts
}

/** Whether every procedure of this name can run inside a transaction. */
export const staysInTransactionQuery = (procedure: string): string => `
  SELECT bool_and(lanname IN ('sql', 'plpgsql') AND prosrc !~* ${quoteText(MAY_COMMIT)})
  FROM pg_catalog.pg_proc JOIN pg_catalog.pg_language l ON l.oid = prolang WHERE proname = ${quoteText(procedure)}`

/** Changes with every DDL that could change a result, even one undone since, such as disabling a trigger for a while. */
export const fingerprintQuery = (schema: string): string => `
  WITH lasting AS (SELECT oid, xmin FROM pg_namespace WHERE nspname !~ '^pg_(toast_)?temp_'),
  triggers AS (
    SELECT t.oid, t.xmin, tgrelid FROM pg_trigger t JOIN pg_proc p ON p.oid = tgfoid
    WHERE pronamespace = to_regnamespace('${schema}')),
  relations AS (
    SELECT oid, relname, relnamespace,
      relkind IN ('v', 'c') OR oid IN (SELECT tgrelid FROM triggers) OR relnamespace = to_regnamespace('${schema}') AS matters
    FROM pg_class WHERE oid >= ${FIRST_USER_OID} AND relpersistence <> 't' AND relkind NOT IN ('i', 'I', 't', 'S'))
  SELECT sum(hashtextextended(part, 0)) FROM (
    SELECT concat('n', oid, ' ', xmin) FROM lasting
    UNION ALL SELECT concat('g', oid, ' ', xmin) FROM triggers
    UNION ALL SELECT concat('c', oid, relname, relnamespace) FROM relations
    UNION ALL SELECT version FROM (SELECT oid AS id FROM relations WHERE matters) watched, ${RELATION_VERSIONS}
    UNION ALL SELECT version FROM (SELECT DISTINCT enumtypid AS id FROM pg_enum) enums, ${TYPE_VERSIONS}
    UNION ALL SELECT concat('i', inhrelid, ' ', xmin) FROM pg_inherits WHERE inhparent IN (SELECT oid FROM relations)
    UNION ALL SELECT concat('p', oid, ' ', xmin) FROM pg_proc
      WHERE oid >= ${FIRST_USER_OID} AND pronamespace IN (SELECT oid FROM lasting)
    UNION ALL SELECT concat('t', oid, ' ', xmin) FROM pg_type
      WHERE oid >= ${FIRST_USER_OID} AND typrelid = 0 AND typelem = 0 AND typnamespace IN (SELECT oid FROM lasting)
    UNION ALL SELECT concat('o', oid, ' ', xmin) FROM pg_operator WHERE oid >= ${FIRST_USER_OID}
    UNION ALL SELECT concat('k', oid, ' ', xmin) FROM pg_cast WHERE oid >= ${FIRST_USER_OID}
    UNION ALL SELECT concat('l', oid, ' ', xmin) FROM pg_collation WHERE oid >= ${FIRST_USER_OID}
    UNION ALL SELECT concat('s', srrelid) FROM pg_subscription_rel
    UNION ALL SELECT concat('m', roleid, ' ', member, ' ', xmin) FROM pg_auth_members
    UNION ALL SELECT concat('r', oid, rolname, rolsuper, rolinherit) FROM pg_roles
    UNION ALL SELECT concat('d', datdba) FROM pg_database WHERE datname = current_database()
  ) parts(part)`

/** Whether this backend has lately written to the catalogs that DDL on tables, types and grants changes. */
export const TOUCHED_CATALOG = `(
  SELECT sum(pg_catalog.pg_stat_get_xact_tuples_inserted(id) + pg_catalog.pg_stat_get_xact_tuples_updated(id) +
    pg_catalog.pg_stat_get_xact_tuples_deleted(id)) > 0
  FROM pg_catalog.unnest('{pg_class, pg_attribute, pg_trigger, pg_rewrite, pg_inherits, pg_enum, pg_namespace,
    pg_auth_members}'::pg_catalog.regclass[]) id)`
