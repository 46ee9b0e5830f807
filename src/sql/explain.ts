/** Says what the cache would do with a statement, without running it. */
import { nodeRuntime } from '../base/node-runtime.ts'
import { quoteName } from '../base/postgres.ts'
import { isNarrow } from './analysis/dependencies.ts'
import { MAX_PARSED_LENGTH, parse, parser } from './analysis/statement.ts'
import { Catalog, type Planned } from './core/catalog.ts'
import { NoLog } from './core/server.ts'
import { Session } from './core/session.ts'
import { Statement } from './core/statements.ts'
import { installCommand, schemaOf } from './names.ts'
import { parseSettings } from './options.ts'
import { type OwnConnection, PostgresServer } from './postgres/server.ts'
import { readSession } from './postgres/session.ts'
import { readTables } from './postgres/tables.ts'

export interface TableDependency {
  readonly table: string
  /** Null if any write to the table invalidates the result. */
  readonly column: string | null
  /** The column whose values are looked up after a miss, as `table.column`. */
  readonly keysFrom: string | null
  /** Commands after which it would depend on rows only. */
  readonly remedy: readonly string[]
}

export type Explanation =
  | { readonly isCached: true; readonly dependsOn: readonly TableDependency[] }
  | { readonly isCached: false; readonly reason: string; readonly remedy: readonly string[] }

const refused = (reason: string, remedy: string[] = []): Explanation => ({ isCached: false, reason, remedy })

export async function explain(connection: OwnConnection, prefix: string, text: string): Promise<Explanation> {
  await parser.load()
  const statement = new Statement(text)
  if (text.length > MAX_PARSED_LENGTH) return refused(`it is longer than ${MAX_PARSED_LENGTH} characters`)
  // It throws a syntax error, which `Statement` keeps to itself.
  if (text.trim() !== '') parse(text)
  if (statement.effects.kind !== 'read') return refused('it is not a single SELECT that only reads')
  if (statement.isUncached) return refused('it is marked as uncached')

  // The server finds what the plan does not look for, such as a misspelt column.
  await connection.ask(`PREPARE unstale_explain AS ${text}\n; DEALLOCATE unstale_explain`)
  const { state } = await readSession(async (sql) => (await connection.ask(sql))[0][0] as string, [], null)
  if (state.obstacle) return refused(state.obstacle)
  const schema = schemaOf(prefix)
  const install = installCommand(prefix)
  const runtime = nodeRuntime()
  const session = new Session(state)
  const server = new PostgresServer(runtime, schema, async () => connection)
  const catalog = new Catalog(runtime, server, parseSettings(undefined, {}, 'explain'))
  try {
    await catalog.fetch(statement, session)
  } catch (error) {
    if (error instanceof NoLog) return refused('the triggers are not installed', [install])
    throw error
  }
  const { plan } = catalog.known(statement, session) as Planned
  if (plan.refusal) return refused(plan.refusal, plan.unwatched.length > 0 ? [install] : [])

  const tables = await readTables(connection, schema)
  const dependsOn = plan.reads.map((read): TableDependency => {
    const table = `${read.table.schema}.${read.table.name}`
    if (isNarrow(read)) {
      const keysFrom = 'from' in read.keys ? `${read.keys.from.table.name}.${read.keys.column}` : null
      return { table, column: read.column, keysFrom, remedy: [] }
    }
    const found = tables.find((other) => `${other.schema}.${other.name}` === table || other.partitions.includes(table))
    const [candidate] = read.candidates ?? []
    const hasIndex = read.candidates?.some((name) => found?.newKeys.includes(name))
    const index = hasIndex || !candidate ? [] : [`CREATE INDEX ON ${found?.sqlName} (${quoteName(candidate)})`]
    return { table, column: null, keysFrom: null, remedy: candidate ? [...index, install] : [] }
  })
  return { isCached: true, dependsOn }
}
