/** The SQL that makes, repairs and removes what all tables share: the schema, the log and the functions. */
import { digest } from '../names.ts'
import { factsFunction } from './catalog.ts'
import { prepareDropFunction } from './drops.ts'
import { grantsFunction } from './grants.ts'
import { FOLLOWING_FUNCTIONS, logFunctions, logTables } from './log.ts'
import { mendFunction } from './mend.ts'
import { probingFunction } from './probes.ts'
import { SELECTION_FUNCTIONS, selectionFunctions, textArray } from './selection.ts'
import { SURVEY_FUNCTIONS, surveyFunctions } from './survey.ts'
import { isOwnTrigger } from './triggers.ts'
import { sweeping, WATCH_FUNCTIONS, watchFunctions } from './watch.ts'

const PARTS = [
  logTables,
  logFunctions,
  surveyFunctions,
  factsFunction,
  probingFunction,
  selectionFunctions,
  watchFunctions,
  grantsFunction,
  mendFunction,
  prepareDropFunction,
]
/** Any role may call these. */
const OPEN_FUNCTIONS = [
  ...FOLLOWING_FUNCTIONS,
  ...SURVEY_FUNCTIONS,
  ...SELECTION_FUNCTIONS,
  ...WATCH_FUNCTIONS,
  'facts',
  'begin_probes',
  'regrant',
  'mend',
  'prepare_drop',
]
const FUNCTIONS = [...OPEN_FUNCTIONS, 'marker', 'tend']
const RELATIONS = ['log', 'processes', 'awake']
/** Those of 0.2, beside its trigger functions. */
const OUTDATED_FUNCTIONS = ['changes', 'unguarded', 'record', 'trim', 'watch']

const inSchema = (schema: string, names: readonly string[]): string =>
  names.map((name) => `${schema}.${name}`).join(', ')

const definitionsOf = (schema: string): string => PARTS.map((part) => part(schema)).join('\n')
const labelOf = (schema: string): string => `Created by the query cache of unstale (${digest(definitionsOf(schema))})`
const ownerOf = (schema: string): string => `(SELECT nspowner FROM pg_namespace WHERE nspname = '${schema}')`

/** Whether they are all there, of this release, and open to every role. A restore may have lost the grants. */
export const areSharedObjectsReady = (schema: string): string => `EXISTS (
  SELECT FROM pg_namespace n WHERE nspname = '${schema}' AND obj_description(n.oid, 'pg_namespace') = '${labelOf(schema)}'
    AND has_schema_privilege('public', n.oid, 'USAGE')
    AND ${textArray(RELATIONS)} <@ ARRAY(
      SELECT relname::text FROM pg_class WHERE relname = ANY (${textArray(RELATIONS)}::name[]) AND relnamespace = n.oid
        AND (relname = 'log' OR has_table_privilege('public', oid, 'SELECT')))
    AND ${textArray(FUNCTIONS)} <@ ARRAY(
      SELECT proname::text FROM pg_proc WHERE pronamespace = n.oid
        AND (proname <> ALL (${textArray(OPEN_FUNCTIONS)}) OR has_function_privilege('public', oid, 'EXECUTE'))))`

/** Why an install must not begin, and what to do about it, as an array. Null if it may. */
export const refusalOf = (schema: string, keyReaders: readonly string[]): string => `CASE
  WHEN current_setting('server_version_num')::int < 140000
    THEN ARRAY['The query cache needs PostgreSQL 14 or later.', 'Upgrade the server.']
  WHEN current_setting('transaction_read_only')::boolean
    THEN ARRAY['The connection is read-only.', 'Connect to the primary, as the role that owns the tables.']
  WHEN NOT has_function_privilege('public', 'set_config(text, text, boolean)', 'EXECUTE')
    THEN ARRAY['The triggers call set_config as the role that writes, and not every role may, so writes would fail.',
      'Run: GRANT EXECUTE ON FUNCTION set_config TO PUBLIC']
  WHEN ${ownerOf(schema)} IS NULL AND NOT has_database_privilege(current_database(), 'CREATE')
    THEN ARRAY[format('The role %I may not create the schema ${schema}.', current_user),
      format('Have the owner of the database run: CREATE SCHEMA ${schema} AUTHORIZATION %I', current_user)]
  WHEN NOT pg_has_role(${ownerOf(schema)}, 'USAGE') AND NOT ${areSharedObjectsReady(schema)}
    THEN ARRAY[format('The schema ${schema} is not up to date, and belongs to %s.', ${ownerOf(schema)}::regrole), 'Install as that role first.']
  WHEN NOT pg_has_role(${ownerOf(schema)}, 'USAGE') AND ${textArray(keyReaders)} <> '{}'
    THEN ARRAY[format('Only %s, which owns the log, may name the roles that see its keys.', ${ownerOf(schema)}::regrole), 'Name them in an install as that role.']
  ELSE (
    SELECT ARRAY[format('There is no role %s.', string_agg(name, ', ')), 'Spell names as the database has them, with their capitals.']
    FROM unnest(${textArray(keyReaders)}) name WHERE NOT EXISTS (SELECT FROM pg_roles WHERE rolname = name) HAVING count(*) > 0)
  END`

/**
 * Statements of PL/pgSQL. They replace nothing that is up to date, since every process would then look at the catalog
 * again. All of it belongs to the schema's owner, whoever installs.
 */
export const makeSharedObjects = (schema: string): string => `IF NOT ${areSharedObjectsReady(schema)} THEN
DECLARE
  caller text := current_setting('role');
BEGIN
IF ${ownerOf(schema)} IS NULL THEN CREATE SCHEMA ${schema}; END IF;
PERFORM set_config('role', pg_get_userbyid(${ownerOf(schema)}), true);
${definitionsOf(schema)}

GRANT USAGE ON SCHEMA ${schema} TO PUBLIC;
GRANT SELECT ON ${schema}.processes, ${schema}.awake TO PUBLIC;
GRANT EXECUTE ON FUNCTION ${inSchema(schema, OPEN_FUNCTIONS)} TO PUBLIC;
COMMENT ON SCHEMA ${schema} IS '${labelOf(schema)}';
PERFORM set_config('role', caller, true);
END;
END IF;`

/** Statements of PL/pgSQL that drop the unused trigger functions and, with the last of those of 0.2, the rest of what that had. */
export const dropUnused = (schema: string): string => `${sweeping(schema)};
IF pg_has_role(${ownerOf(schema)}, 'USAGE') THEN
  IF to_regclass('${schema}.outbox') IS NOT NULL
    AND NOT EXISTS (SELECT FROM pg_proc WHERE pronamespace = to_regnamespace('${schema}') AND prorettype = 'trigger'::regtype) THEN
    DROP FUNCTION IF EXISTS ${inSchema(schema, OUTDATED_FUNCTIONS)};
    DROP TABLE ${schema}.outbox;
  END IF;
END IF;`

/** Statements of PL/pgSQL, for after the last trigger. Each object is named, so that nothing of the user's goes with the schema. */
export const dropShared = (schema: string): string => `
IF pg_has_role(${ownerOf(schema)}, 'USAGE') AND NOT EXISTS (SELECT FROM pg_trigger g WHERE ${isOwnTrigger(schema)}) THEN
  DROP FUNCTION IF EXISTS ${inSchema(schema, FUNCTIONS)};
  DROP SEQUENCE IF EXISTS ${schema}.awake;
  DROP TABLE IF EXISTS ${schema}.log, ${schema}.processes;
  BEGIN DROP SCHEMA ${schema}; EXCEPTION WHEN dependent_objects_still_exist THEN NULL; END;
END IF;`
