import { type Command, Option } from 'commander'
import { checkName } from '../../base/checks.ts'
import { parseTableName } from '../../base/rules.ts'
import { connectPostgres, isInstalled } from '../connect.ts'
import { describeError } from '../terminal.ts'
import { addressOf, serverUrl } from '../urls.ts'
import { exitOnceFlushed } from '../user-module.ts'
import { debeziumReport } from './debezium.ts'
import { type Finding, MEGABYTE, type ServerReport } from './findings.ts'
import type { PostgresQuestions } from './postgres.ts'
import { examineRedis } from './redis.ts'
import { diagnose, formatDiagnosis } from './report.ts'

interface Flags {
  redis?: string
  postgres?: string
  debezium?: string
  rules?: string
  export?: string
  prefix: string
  table?: string[]
  maxSlotLag: string
  strict?: boolean
  json?: boolean
}

async function feedFindings(url: URL, questions: PostgresQuestions): Promise<readonly Finding[]> {
  // The feed needs pg, but the query cache also runs on postgres.js.
  if (!isInstalled('pg') && isInstalled('postgres')) return []
  const pool = await connectPostgres(url, 1)
  try {
    // It imports pg, which may not be installed.
    const { examinePostgres } = await import('./postgres.ts')
    const client = (await pool.connect()).on('error', () => {}) // Its query rejects too.
    return await client
      .query('BEGIN READ ONLY')
      .then(() => examinePostgres(client, questions))
      .finally(() => client.release(true))
  } catch (error) {
    throw new Error(`Cannot examine PostgreSQL at ${addressOf(url)}: ${describeError(error)}.`)
  } finally {
    await pool.end()
  }
}

/** Leaves out what concerns a feed that the application does not seem to use. */
async function postgresReport(url: URL, questions: PostgresQuestions, flags: Flags): Promise<ServerReport> {
  let ofFeeds = await feedFindings(url, questions)
  const { queryCacheFindings } = await import('../sql/doctor.ts')
  const ofQueryCache = await queryCacheFindings(url, flags.redis, questions.prefix)
  const isForQueries = ofQueryCache.length > 0 && questions.tables.length === 0
  // The query cache needs no feed, and a connector reads the log under a role of its own.
  if (isForQueries || flags.debezium) ofFeeds = ofFeeds.filter(({ check }) => check !== 'feed')
  if (isForQueries && flags.redis === undefined && !flags.debezium) ofFeeds = []
  return { server: 'PostgreSQL', address: addressOf(url), findings: [...ofFeeds, ...ofQueryCache] }
}

async function doctor(flags: Flags): Promise<void> {
  const postgres = flags.postgres ?? (flags.redis === undefined ? process.env.DATABASE_URL : undefined)
  if (flags.redis === undefined && postgres === undefined)
    throw new Error('Name a server with --redis or --postgres, or set DATABASE_URL.')
  const redisUrl = flags.redis === undefined ? undefined : serverUrl('redis', flags.redis)
  const postgresUrl = postgres === undefined ? undefined : serverUrl('postgres', postgres)
  const prefix = checkName(flags.prefix, '--prefix')
  const tables = (flags.table ?? []).map((table) => parseTableName(table, '--table'))
  if (tables.length > 0 && !postgresUrl && !flags.debezium) throw new Error('--table needs --postgres or --debezium.')
  if (flags.rules && !flags.debezium) throw new Error('--rules needs --debezium.')
  const maxSlotLagBytes = Number(flags.maxSlotLag.replace(/\s*MB$/i, '')) * MEGABYTE
  if (!(maxSlotLagBytes > 0)) throw new Error('--max-slot-lag needs a number of megabytes above zero.')

  const servers = redisUrl ? await examineRedis(redisUrl, prefix) : []
  if (postgresUrl) servers.push(await postgresReport(postgresUrl, { prefix, tables, maxSlotLagBytes }, flags))
  if (flags.debezium) servers.push(await debeziumReport(flags.debezium, { ...flags, tables, postgresUrl }))
  const diagnosis = diagnose(servers, flags.strict === true)
  console.log(flags.json ? JSON.stringify(diagnosis, null, 2) : formatDiagnosis(diagnosis))
  if (!diagnosis.passed) process.exitCode = 1
  if (flags.rules) exitOnceFlushed()
}

export function addDoctorCommand(program: Command): void {
  program
    .command('doctor')
    .description('check the settings of Redis, PostgreSQL and Debezium, changing nothing; exit with 1 on a problem')
    .addOption(
      new Option('--redis <url>', 'the server, or any node of a Cluster, as the user that the cache logs in as').env(
        'REDIS_URL',
      ),
    )
    .option('--postgres <url>', 'the database of the query cache or the change feed, as the role that uses it')
    .option('--debezium <source>', "a connector's URL in Kafka Connect, or a JSON or properties file of its settings")
    .option('--rules <file>', 'the module that exports the cache, whose rules the connector is checked against')
    .option('--export <name>', 'which cache, if the module exports several')
    .option('--prefix <text>', "the cache's prefix", 'unstale')
    .option('--table <name...>', 'check only these tables, and count their faults as problems')
    .option('--max-slot-lag <megabytes>', 'the lag past which a replication slot is a problem', '256')
    .option('--strict', 'exit with 1 on a warning too')
    .option('--json', 'print the findings as JSON')
    .action(doctor)
}
