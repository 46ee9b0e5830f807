/**
 * An event trigger that takes a table out of the feed's publication within the very statement that leaves it without a
 * usable replica identity, since its updates and deletes would fail from then on.
 */
import { quoteText } from '../../base/postgres.ts'
import { IS_IDENTITY } from './catalog.ts'
import { type Control, digest } from './connection.ts'

/** Migration tools pass over schemas that are LIKE 'pg_%'. */
const schemaOf = (slot: string): string => `pg${slot}`

const withdrawal = (slot: string): string => `
DECLARE
  unfit regclass;
  role text := current_setting('session_replication_role');
BEGIN
  IF TG_TAG NOT IN ('ALTER TABLE', 'ALTER TYPE') AND TG_TAG NOT LIKE 'DROP %' THEN RETURN; END IF;
  FOR unfit IN
    SELECT c.oid FROM pg_publication p JOIN pg_publication_rel ON prpubid = p.oid JOIN pg_class c ON c.oid = prrelid
    WHERE pubname = '${slot}' AND (
      SELECT bool_and(attgenerated <> 'v') FROM pg_attribute
      WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND (${IS_IDENTITY})) IS NOT TRUE
  LOOP
    -- Other event triggers must not run with this function's rights and search path.
    PERFORM set_config('session_replication_role', 'replica', true);
    EXECUTE format('ALTER PUBLICATION ${slot} DROP TABLE ONLY %s', unfit);
    PERFORM set_config('session_replication_role', role, true);
  END LOOP;
EXCEPTION WHEN OTHERS THEN
  -- The migration goes on, and a running feed withdraws the table.
  NULL;
END`

/** Does nothing if it is there already, or if the role may not create event triggers. */
export async function installSafeguard(client: Control, slot: string): Promise<void> {
  const schema = schemaOf(slot)
  const body = withdrawal(slot)
  const label = `Keeps the tables of an unstale feed writable (${digest(body)})`
  // The schema is made anew, since whoever owned it could have others' migrations run any code.
  await client.query(`DO $install$ BEGIN
    IF EXISTS (SELECT FROM pg_catalog.pg_event_trigger WHERE evtname = '${slot}'
      AND pg_catalog.obj_description(oid, 'pg_event_trigger') = '${label}') THEN RETURN; END IF;
    DROP SCHEMA IF EXISTS ${schema} CASCADE;
    CREATE SCHEMA ${schema};
    CREATE FUNCTION ${schema}.withdraw() RETURNS event_trigger
      LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS ${quoteText(body)};
    CREATE EVENT TRIGGER ${slot} ON ddl_command_end EXECUTE FUNCTION ${schema}.withdraw();
    ALTER EVENT TRIGGER ${slot} ENABLE ALWAYS;
    COMMENT ON EVENT TRIGGER ${slot} IS '${label}';
  EXCEPTION WHEN insufficient_privilege THEN NULL;
  END $install$`)
}

/** One that another role has installed stays, and does nothing once the publication has gone. */
export async function dropSafeguard(client: Control, slot: string): Promise<void> {
  await client.query(`DO $$ BEGIN
    DROP SCHEMA IF EXISTS ${schemaOf(slot)} CASCADE;
  EXCEPTION WHEN insufficient_privilege THEN NULL;
  END $$`)
}
