/** What `doctor` says of the query cache. */
import { setTimeout as sleep } from 'node:timers/promises'
import type { StatementStats } from '../../contract/api.ts'
import { ANSWER_MS, ASK_FOR_STATS } from '../../features/fleet.ts'
import { installCommand, schemaOf } from '../../sql/names.ts'
import { isLogReady, needsInstall, readTables, type TableState } from '../../sql/postgres/tables.ts'
import { readsOf } from '../../sql/statement-stats.ts'
import { type Finding, ok, warning } from '../doctor/findings.ts'
import { listed, withTarget } from '../target.ts'
import { counted } from '../terminal.ts'
import { withConnection } from './connection.ts'
import { mergeStatements, shortShape } from './statements.ts'

const MAX_SHAPES = 5
/** Fewer reads say nothing, since each result's first is a miss. */
const MIN_READS = 100

/** None if no table has the triggers. */
export async function queryCacheFindings(
  postgresUrl: URL,
  redis: string | undefined,
  prefix: string,
): Promise<Finding[]> {
  const [schema, install] = [schemaOf(prefix), installCommand(prefix)]
  const { tables, isReady } = await withConnection(postgresUrl, async (connection) => ({
    tables: await readTables(connection, schema),
    isReady: await isLogReady(connection, schema),
  }))
  if (!tables.some(({ hasTriggers }) => hasTriggers)) return []
  const named = (test: (table: TableState) => boolean): string[] =>
    tables.filter(test).map((table) => `${table.schema}.${table.name}`)
  const [due, hidden] = [named(needsInstall), named(({ keys, hidesKeys }) => hidesKeys && keys !== null)]
  const findings = [
    isReady
      ? ok('query log', 'Installed, and open to every role.')
      : warning('query log', 'It is missing, of another release, or has lost its grants.', install),
    due.length > 0
      ? warning('triggers', `Missing, altered or out of date on ${listed(due)}.`, install)
      : ok('triggers', `Intact on ${counted(tables.filter(({ keys }) => keys).length, 'table')}.`),
  ]
  if (hidden.length > 0) {
    const message = `This role may not read every row of ${listed(hidden)}, so any write there invalidates all its results.`
    findings.push(warning('keys', message, `If it may see the keys of all written rows, run "${install} --role NAME".`))
  }
  return redis === undefined ? findings : [...findings, ...statementFindings(await askForStatements(redis, prefix))]
}

/** The other findings say what is wrong with Redis. */
function askForStatements(redis: string, prefix: string): Promise<StatementStats[]> {
  return withTarget({ redis, prefix }, async ({ reports }) => {
    await reports.ask(ASK_FOR_STATS)
    await sleep(2 * ANSWER_MS)
    return mergeStatements(await reports.collect())
  }).catch(() => [])
}

function statementFindings(all: readonly StatementStats[]): Finding[] {
  const poor = all.filter((stats) => readsOf(stats) >= MIN_READS && stats.hits < readsOf(stats) / 2)
  if (poor.length === 0) {
    return [
      ok(
        'statements',
        `Running processes report ${counted(all.length, 'shape')}, of which no frequent one mostly misses.`,
      ),
    ]
  }
  return poor.slice(0, MAX_SHAPES).map((stats) => {
    const { hits, misses, passes, reason, wholeTables } = stats
    const missing =
      wholeTables.length > 0 ? `any write to ${wholeTables.join(' or ')} invalidates it` : 'its values seldom repeat'
    const message = `${hits} of ${readsOf(stats)} reads hit, as ${passes > misses ? reason : missing}: ${shortShape(stats).slice(0, 200)}`
    return warning('statements', message, 'Run "npx unstale sql explain" on the statement.')
  })
}
