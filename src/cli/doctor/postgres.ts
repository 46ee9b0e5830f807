import type pg from 'pg'
import { type TableName, tableText } from '../../base/rules.ts'
import { readTables, type Server, type Table } from '../../feeds/postgres/catalog.ts'
import { selectJson, slotName } from '../../feeds/postgres/connection.ts'
import {
  adviseFull,
  isSafeToPublish,
  needsGenerated,
  obstacleToFull,
  type Publisher,
  readPublishers,
} from '../../feeds/postgres/identity.ts'
import { survey } from '../../feeds/postgres/survey.ts'
import { counted, printable } from '../terminal.ts'
import { type Finding, megabytes, ok, problem, warning } from './findings.ts'

export interface PostgresQuestions {
  readonly prefix: string
  /** None for all tables. */
  readonly tables: readonly TableName[]
  readonly maxSlotLagBytes: number
}

interface Slot {
  readonly name: string
  readonly isActive: boolean
  readonly status: string | null
  readonly lagBytes: number
  readonly retainedBytes: number
}

const SETTINGS = `
  SELECT current_database() AS database, current_setting('max_slot_wal_keep_size', true) AS "keepSize",
    current_setting('server_version_num')::int AS version`

const SLOTS = `
  SELECT slot_name AS name, active AS "isActive", wal_status AS status,
    coalesce(written - confirmed_flush_lsn, 0) AS "lagBytes", coalesce(written - restart_lsn, 0) AS "retainedBytes"
  FROM pg_replication_slots, (SELECT CASE WHEN NOT pg_is_in_recovery() THEN pg_current_wal_lsn() END) wal(written)
  WHERE slot_type = 'logical' ORDER BY slot_name`

const USER_TABLES = `
  SELECT nspname AS schema, relname AS name FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
  WHERE relkind = 'r' AND relpersistence = 'p' AND nspname NOT IN ('pg_catalog', 'information_schema')
    AND has_schema_privilege(n.oid, 'USAGE') ORDER BY 1, 2`

export async function examinePostgres(client: pg.Client, questions: PostgresQuestions): Promise<Finding[]> {
  type Settings = { database: string; keepSize: string; version: number }
  const [{ database, keepSize, version }] = await selectJson<Settings>(client, SETTINGS)
  if (version < 140_000) {
    return [problem('feed', 'The server is older than PostgreSQL 14.', 'Upgrade it, or use Debezium.')]
  }
  const slot = slotName(database, questions.prefix, undefined)
  const { server, problems } = await survey(client, slot, [])
  const slots = await selectJson<Slot>(client, SLOTS)
  return [
    ...problems.map(({ cause, fix }) => problem('feed', cause, fix)),
    ...(problems.length ? [] : [ok('feed', `wal_level is logical, and role ${server.role} may run the feed.`)]),
    ...slots.map((found) => slotFinding(found, questions.maxSlotLagBytes)),
    ...(slots.length ? [] : [ok('slots', 'There is no logical slot yet.')]),
    keepSizeFinding(keepSize),
    ...(await identityFindings(client, slot, server, questions.tables)),
  ]
}

function slotFinding({ name, isActive, status, lagBytes, retainedBytes }: Slot, maxLagBytes: number): Finding {
  const drop = `If its reader is gone for good: SELECT pg_drop_replication_slot('${name}');`
  const state = `${name} is ${megabytes(Math.max(0, lagBytes))} behind, and keeps ${megabytes(retainedBytes)} of log`
  if (status === 'lost') {
    const remedy = `Start its reader; watchPostgres replaces the slot and clears its collections.\n${drop}`
    return problem('slots', `${name} is lost: the log that it needs has been removed.`, remedy)
  }
  if (status === 'unreserved' || lagBytes > maxLagBytes) {
    const danger = status === 'unreserved' ? '; the next checkpoint will lose it' : ''
    return problem('slots', `${state}${danger}.`, `Start its reader, or find what slows it.\n${drop}`)
  }
  return isActive
    ? ok('slots', `${state}.`)
    : warning('slots', `${state}; nothing reads it.`, `Start its reader.\n${drop}`)
}

function keepSizeFinding(keepSize: string): Finding {
  if (keepSize !== '-1') return ok('log limit', `max_slot_wal_keep_size is ${keepSize}.`)
  const remedy =
    "ALTER SYSTEM SET max_slot_wal_keep_size = '10GB'; -- what the disk can spare\nSELECT pg_reload_conf();"
  const effect = 'any slot without a reader can fill the disk, and the feed uses a temporary one: each takeover clears'
  return warning('log limit', `max_slot_wal_keep_size is unlimited, so ${effect}.`, remedy)
}

async function identityFindings(
  client: pg.Client,
  slot: string,
  server: Server,
  named: readonly TableName[],
): Promise<Finding[]> {
  const check = 'replica identity'
  const found = await readTables(client, slot, named.length > 0 ? named : await userTables(client))
  const tables = [...new Map(found.filter(({ kind }) => kind !== 'p').map((table) => [table.oid, table])).values()]
  const doubtful = tables.filter((table) => !isSafeToPublish(table, server) || needsGenerated(table, server))
  const publishers = await readPublishers(client, doubtful)
  const absent = named
    .filter((_, index) => !found.some(({ asked }) => asked === index))
    .map((name) => problem(check, `${tableText(name)} does not exist.`, 'Correct --table, or name its schema.'))
  const unfit = doubtful.flatMap((table) => {
    const own = publishers.filter(({ oid }) => oid === table.oid)
    if (isSafeToPublish(table, server)) {
      return own.filter(({ sendsGenerated }) => !sendsGenerated).map((publisher) => lacksGenerated(table, publisher))
    }
    const [cause, remedy] = unfitness(table, obstacleToFull(table, server, own))
    if (own.length > 0) return problem(check, `${cause} and is published: UPDATE and DELETE fail.`, remedy)
    return (named.length > 0 ? problem : warning)(check, `${cause}, so no feed can watch it.`, remedy)
  })
  const findings = [...absent, ...unfit]
  return findings.length > 0
    ? findings
    : [ok(check, `Present in ${counted(tables.length, 'table')} of ${tables.length}.`)]
}

async function userTables(client: pg.Client): Promise<TableName[]> {
  const rows = await selectJson<{ schema: string; name: string }>(client, USER_TABLES)
  return rows.map(({ schema, name }) => [schema, name].map((text) => ({ text, isQuoted: true })))
}

function lacksGenerated(table: Table, { name }: Publisher): Finding {
  const cause = `The identity of ${printable(table.name)} holds a generated column that ${printable(name)} leaves out`
  const remedy = `ALTER PUBLICATION ${printable(name)} SET (publish_generated_columns = stored);`
  return problem('replica identity', `${cause}: UPDATE and DELETE fail.`, remedy)
}

function unfitness(table: Table, obstacle: string | undefined): [cause: string, remedy: string] {
  const name = printable(table.name)
  if (table.kind !== 'r') return [`${name} is not an ordinary table`, 'For a view, depend on the tables that it reads.']
  if (!table.isLogged) return [`${name} is unlogged`, `ALTER TABLE ${name} SET LOGGED;`]
  const remedy = adviseFull({ ...table, name }, obstacle && printable(obstacle))
  return [`${name} has no usable replica identity`, obstacle ? remedy : `${remedy} -- or add a primary key`]
}
