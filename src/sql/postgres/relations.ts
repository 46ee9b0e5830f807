/** Pieces of SQL about tables, which the install and the questions to the catalog share. They need `search_path = pg_catalog`. */
import { FIRST_USER_OID } from '../../base/postgres.ts'
import type { Reported } from '../analysis/facts.ts'

/** The type of key that the type `t`, with the collation `collation`, can hold. */
export const keyTypeOf = (collation: string): string => `CASE
  WHEN t.oid IN (20, 21, 23) THEN 'integer' WHEN t.oid = 2950 THEN 'uuid' WHEN t.typtype = 'e' THEN 'enum'
  WHEN t.oid IN (25, 1043) AND (SELECT collisdeterministic FROM pg_collation WHERE oid = ${collation})
  THEN 'text' END`

/** Joins the column `a` to its type `t`, which for a domain is the underlying type. */
export const COLUMN_TYPE = `JOIN pg_type declared ON declared.oid = a.atttypid
  JOIN pg_type t ON t.oid = coalesce(nullif(declared.typbasetype, 0), declared.oid)`

/** `OFFSET 0` keeps each step a look-up by index, where the planner would scan the catalog for every member. */
const closureOf = (table: string, from: string, to: string): string => `ARRAY(WITH RECURSIVE members(member) AS (
    SELECT ${table} UNION
    SELECT next FROM members, LATERAL (SELECT ${to} FROM pg_inherits WHERE ${from} = member OFFSET 0) step(next)
  ) SELECT member FROM members)`

/** An array of the table and all whose rows it shows: its partitions and children. */
export const descendantsOf = (table: string): string => closureOf(table, 'inhparent', 'inhrelid')
/** An array of the table and all that show its rows. */
export const ancestorsOf = (table: string): string => closureOf(table, 'inhrelid', 'inhparent')

/** The name of the table at the top of the family. */
export const rootOf = (table: string): string => `(
  SELECT min(member::regclass::text COLLATE "C") FROM unnest(${ancestorsOf(table)}) member
  WHERE NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = member OFFSET 0))`

/** Whether an extension's view of its tables lists `c`. The query is text, since the view may not exist. */
const isListedIn = (view: string, condition: string): string => `CASE WHEN to_regclass('${view}') IS NOT NULL THEN
  query_to_xml(format('SELECT 1 AS listed FROM ${view} WHERE ${condition}', c.relnamespace::regnamespace::text, c.relname, c.oid),
    false, true, '')::text <> '' END`

/** A migration tool must see at once what another has just applied. */
const MIGRATION_TABLES = `_prisma_migrations, __drizzle_migrations, kysely_migration, kysely_migration_lock, knex_migrations,
    knex_migrations_lock, migrations, typeorm_metadata, SequelizeMeta, mikro_orm_migrations, pgmigrations`

/** Why the relation `c` cannot be cached, whatever its triggers. */
export const OBSTACLE = `CASE
  WHEN c.oid < ${FIRST_USER_OID} THEN 'is a system catalog'
  WHEN c.relpersistence = 't' THEN 'is temporary'
  WHEN c.relkind = 'v' THEN NULL
  WHEN c.relkind = 'm' THEN 'is a materialized view'
  WHEN c.relkind NOT IN ('r', 'p', 'f') THEN 'is not a table'
  WHEN c.relname = ANY ('{${MIGRATION_TABLES}}') AND NOT EXISTS (SELECT FROM pg_inherits WHERE c.oid IN (inhrelid, inhparent))
    THEN 'is the table of a migration tool'
  WHEN c.relnamespace::regnamespace::text LIKE '\\_timescaledb\\_%'
    OR ${isListedIn('timescaledb_information.hypertables', 'quote_ident(hypertable_schema) = %L AND hypertable_name = %L')}
    THEN 'is a hypertable, whose chunks are dropped without a trigger'
  WHEN ${isListedIn('pg_catalog.pg_dist_partition', 'logicalrelid = %3$s')} THEN 'is distributed over other servers'
  ELSE (
    SELECT min(CASE
      WHEN m.relkind = 'f' THEN 'is or has a foreign table'
      WHEN m.relpersistence <> 'p' THEN 'is or has an unlogged or temporary table'
      WHEN m.relkind = 'r' AND m.relam <> 2 THEN 'is or has a table that is not stored as a heap'
      WHEN EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = m.oid) THEN 'is written by a subscription'
    END) FROM pg_class m WHERE m.oid = ANY (${descendantsOf('c.oid')}))
  END`

export const hashOf = (text: string, length: number): string =>
  `left(encode(sha256(convert_to(${text}, getdatabaseencoding())), 'hex'), ${length})`

/** How the name of a trigger function with this body begins. */
export const functionNameOf = (schema: string, body: string): string => `'${schema}_' || ${hashOf(body, 16)}`

/** Whether a trigger function that this role owns can write to the log. One that cannot lets writes go by. */
export const mayLog = (schema: string, role: string): string => `EXISTS (
  SELECT FROM pg_class log, pg_class awake
  WHERE log.relname = 'log' AND log.relnamespace = to_regnamespace('${schema}') AND awake.relname = 'awake' AND awake.relnamespace = log.relnamespace
    AND has_schema_privilege(${role}, log.relnamespace, 'USAGE') AND has_any_column_privilege(${role}, log.oid, 'INSERT')
    AND has_table_privilege(${role}, awake.oid, 'SELECT'))`

/** A condition on the trigger `g`: it is as it was installed. */
export const IS_UNALTERED = `g.tgenabled = 'A' AND g.tgtype = 29 AND g.tgattr = '' AND g.tgnargs = 1
  AND g.tgqual IS NOT NULL AND NOT g.tgdeferrable`

/** Of the trigger `g`. */
export const FAMILY = `encode(substring(g.tgargs FOR octet_length(g.tgargs) - 1), 'escape')`

/**
 * JSON for `reportedBy`: a family of which every descendant of `c` has an intact trigger, and the different things that
 * those report. A trigger function says that on the second line of its body.
 */
export const triggersOf = (schema: string): string => `(
  WITH members AS MATERIALIZED (SELECT ${descendantsOf('c.oid')} AS ids), found AS MATERIALIZED (
    SELECT ${FAMILY} AS family, g.tgfoid, array_agg(g.tgrelid) AS tables, bool_or(g.tgparentid <> 0) AS is_inherited
    FROM members, unnest(ids) id, LATERAL (SELECT * FROM pg_trigger WHERE tgrelid = id OFFSET 0) g
    WHERE starts_with(g.tgname, '${schema}_') AND ${IS_UNALTERED} GROUP BY 1, 2)
  SELECT json_build_array(family, json_agg(DISTINCT substr(split_part(prosrc, chr(10), 2), 4)))
  FROM found, LATERAL (
    SELECT prosrc FROM pg_proc p
    WHERE p.oid = tgfoid AND prosecdef AND starts_with(proname, ${functionNameOf(schema, 'prosrc')}) AND ${mayLog(schema, 'p.proowner')} OFFSET 0) intact,
    unnest(tables) id GROUP BY family
  HAVING count(DISTINCT id) = (SELECT cardinality(ids) FROM members) ORDER BY bool_or(is_inherited) DESC, family LIMIT 1)`

/** A write to any member may change what the table shows, so only what all of them report alike counts. */
export function reportedBy(found: readonly [family: string, reports: readonly string[]] | null): Reported | null {
  if (!found) return null
  const all: Omit<Reported, 'family'>[] = found[1].map((report) => JSON.parse(report))
  const keys = all[0].keys.filter((key) => all.every((other) => other.keys.includes(key)))
  return { family: found[0], keys, columns: all.length === 1 ? all[0].columns : [] }
}
