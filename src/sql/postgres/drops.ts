/** Takes the trigger functions and the grants on the log out of the way of a statement that drops a schema or role. */
import { quoteText } from '../../base/postgres.ts'
import type { Drops } from '../analysis/statement.ts'
import type { Wire } from '../core/call.ts'
import { SAFELY } from './log.ts'
import { turnOf } from './mend.ts'
import { hashOf } from './relations.ts'
import { textArray } from './selection.ts'
import { isOwnFunction } from './watch.ts'

/** Longer than a mend takes, and shorter than the server waits before it looks for a deadlock. */
const LOCK_TIMEOUT_MS = 500

export const prepareDropFunction = (schema: string): string => `
-- It takes names as SQL spells them. The drop may yet fail, so every trigger goes on logging, and mend undoes the rest.
CREATE OR REPLACE FUNCTION ${schema}.prepare_drop(schemas text[], roles text[]) RETURNS void
LANGUAGE plpgsql ${SAFELY} SET jit = off SET lock_timeout = ${LOCK_TIMEOUT_MS} SET client_min_messages = error AS $body$
DECLARE
  holders oid[] := ARRAY(SELECT DISTINCT refobjid FROM pg_shdepend WHERE classid = 1259 AND objid = '${schema}.log'::regclass AND deptype = 'a'
    AND dbid = (SELECT oid FROM pg_database WHERE datname = current_database()) AND refobjid IN (SELECT to_regrole(name) FROM unnest(roles) name));
  step text;
BEGIN
  BEGIN
    PERFORM ${schema}.sweep();
  EXCEPTION WHEN OTHERS THEN NULL;
  END;
  BEGIN
    IF holders <> '{}' THEN
      PERFORM pg_advisory_xact_lock(${turnOf(schema)});
      PERFORM ${schema}.watch_table(c.oid, false) FROM pg_proc p JOIN pg_trigger ON tgfoid = p.oid JOIN pg_class c ON c.oid = tgrelid
      WHERE ${isOwnFunction(schema)} AND proowner = ANY (holders) AND proowner <> relowner AND tgparentid = 0 AND tgenabled = 'A';
      PERFORM ${schema}.sweep(), ${schema}.regrant('{}');
      IF pg_has_role((SELECT relowner FROM pg_class WHERE oid = '${schema}.log'::regclass), 'USAGE') THEN
        EXECUTE format('REVOKE SELECT ON ${schema}.log FROM %s', array_to_string(holders::regrole[], ', '));
      END IF;
    END IF;
  EXCEPTION WHEN OTHERS THEN NULL;
  END;
  -- The same text may drop or move their tables first. Two schemas may each have a function of one name.
  FOR step IN SELECT format('ALTER FUNCTION %s RENAME TO %I; ALTER FUNCTION %s.%2$I SET SCHEMA ${schema}',
      oid::regprocedure, left(proname, -6) || ${hashOf('oid::text', 6)}, pronamespace::regnamespace)
    FROM pg_proc WHERE ${isOwnFunction(schema)} AND pg_has_role(proowner, 'USAGE')
      AND pronamespace IN (SELECT to_regnamespace(name) FROM unnest(schemas) name)
  LOOP
    BEGIN EXECUTE step; EXCEPTION WHEN insufficient_privilege THEN NULL; END;
  END LOOP;
END $body$;`

/** `ask` gives the one value of a text, and nothing if the server has refused it. The wire's transaction stays usable. */
export async function prepareDrop(
  ask: (sql: string) => Promise<string | undefined>,
  wire: Pick<Wire, 'status'>,
  schema: string,
  { schemas, roles }: Drops,
): Promise<void> {
  const isInstalled =
    await ask(`SELECT 1 FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_namespace n ON n.oid = pronamespace
    WHERE proname = 'prepare_drop' AND nspname = ${quoteText(schema)}`)
  if (!isInstalled) return
  const isOpen = wire.status !== 'I'
  if (isOpen) await ask(`SAVEPOINT ${schema}`)
  const answer = await ask(`SELECT ${schema}.prepare_drop(${textArray(schemas)}, ${textArray(roles)})`)
  if (isOpen) await ask(`${answer === undefined ? `ROLLBACK TO ${schema}; ` : ''}RELEASE ${schema}`)
}
