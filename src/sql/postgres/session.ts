/** Asks a connection for all of its state that can change what a statement returns. */
import { quoteText } from '../../base/postgres.ts'
import { KEYED_SETTINGS } from '../analysis/settings.ts'
import type { Recording } from '../core/call.ts'
import type { WalPosition } from '../core/server.ts'
import type { SessionState } from '../core/session.ts'

/** Differs between a database and its copies, and after a restart or failover, which may have lost commits. */
export const IDENTITY = `pg_catalog.concat(pg_catalog.current_database(), '@', extract(epoch FROM pg_catalog.pg_postmaster_start_time()))`

/** JSON for `readWal`. A promotion starts a new timeline, which a replica reports from its next restart point on. */
export const walOf = (
  position: string,
  timeline: string,
): string => `pg_catalog.json_build_array(pg_catalog.concat_ws('/',
  (pg_catalog.pg_control_system()).system_identifier, ${timeline}, pg_catalog.current_database()), (${position} - '0/0')::pg_catalog.text)`

export const readWal = (wal: readonly [string, string | null] | null | undefined): WalPosition | undefined =>
  wal?.[1] ? { lineage: wal[0], position: BigInt(wal[1]) } : undefined

const REPLAYED = walOf('pg_catalog.pg_last_wal_replay_lsn()', '(pg_catalog.pg_control_checkpoint()).timeline_id')

const ALWAYS = [...KEYED_SETTINGS, 'transaction_isolation']

/** It gives one value, and cannot fail on PostgreSQL. */
export const sessionQuery = (
  settingNames: readonly string[],
  { isReplica, securedTable }: Omit<Recording, 'settingNames'> = {},
): string => `SELECT pg_catalog.json_build_array(
  ${IDENTITY}, SESSION_USER, CURRENT_USER, pg_catalog.pg_backend_pid(), pg_catalog.pg_is_in_recovery(), pg_catalog.pg_my_temp_schema(),
  ${securedTable ? `NOT pg_catalog.row_security_active('${securedTable}'::pg_catalog.oid)` : false}, ARRAY(SELECT pg_catalog.current_setting(name, true)
    FROM pg_catalog.json_array_elements_text(${quoteText(JSON.stringify([...ALWAYS, ...settingNames]))}) name)${isReplica ? `, ${REPLAYED}` : ''})`

/** Only for a session that has a temporary schema, which it keeps when its objects are gone. */
const TEMPORARIES_QUERY = `SELECT pg_catalog.to_json(EXISTS (
  SELECT FROM pg_catalog.pg_depend WHERE refclassid = 2615 AND refobjid = pg_catalog.pg_my_temp_schema() AND classid <> 1255))`

export interface SessionAnswer {
  readonly state: SessionState
  readonly processId: number
  readonly mayHaveTemporaries: boolean
}

export function readSessionAnswer(answer: string, settingNames: readonly string[]): SessionAnswer {
  const [identity, login, role, processId, isReplica, temporarySchema, bypasses, values, wal] = JSON.parse(answer)
  const settings = new Map<string, string | null>(
    [...ALWAYS, ...settingNames].map((name, index) => [name, values[index]]),
  )
  const isStandard = settings.get('client_encoding') === 'UTF8' && settings.get('standard_conforming_strings') === 'on'
  const obstacle = isStandard ? undefined : 'its connection does not use UTF-8 and standard strings'
  return {
    state: {
      identity,
      login,
      role,
      bypasses,
      settings,
      isReplica,
      wal: isReplica ? readWal(wal) : undefined,
      obstacle,
    },
    processId,
    mayHaveTemporaries: temporarySchema !== '0',
  }
}

/** `ask` gives the one value of a query, and nothing if the server has refused it. */
export async function readSession(
  ask: (sql: string) => Promise<string | undefined>,
  settingNames: readonly string[],
  processId: number | null,
  asReplica = false,
): Promise<{ state: SessionState; isPooled: boolean }> {
  const answer = await ask(sessionQuery(settingNames, { isReplica: asReplica }))
  if (answer === undefined) {
    const obstacle = 'its server does not answer as PostgreSQL does'
    return {
      state: { identity: '', login: '', role: '', settings: new Map(), isReplica: true, obstacle },
      isPooled: false,
    }
  }
  const found = readSessionAnswer(answer, settingNames)
  const hasTemporaries = found.mayHaveTemporaries && (await ask(TEMPORARIES_QUERY)) !== 'false'
  const state = hasTemporaries
    ? { ...found.state, obstacle: 'its connection has temporary tables or types' }
    : found.state
  // A pooler makes up the process id that it gives its clients.
  return { state, isPooled: found.processId !== processId }
}
