import { checkName } from '../../base/checks.ts'
import type { TriggerChanges } from '../../sql/api.ts'
import { explain, type TableDependency } from '../../sql/explain.ts'
import { installCommand, schemaOf } from '../../sql/names.ts'
import { installQuietly, installScript, type Selection, selectTables, uninstall } from '../../sql/postgres/install.ts'
import { isLogReady, needsInstall, readTables, type TableState } from '../../sql/postgres/tables.ts'
import { schemaToolAdvice } from '../../sql/schema-tools.ts'
import { counted, printable, startProgress } from '../terminal.ts'
import { serverUrl } from '../urls.ts'
import { withConnection } from './connection.ts'

export interface SqlFlags {
  postgres?: string
  prefix: string
  table?: string[]
  exclude?: string[]
  role?: string[]
  lockTimeout?: string
  print?: boolean
  json?: boolean
}

const print = (lines: readonly string[]): void => console.log(lines.map(printable).join('\n'))
const prefixOf = (flags: SqlFlags): string => checkName(flags.prefix, '--prefix')

function urlOf({ postgres }: SqlFlags): URL {
  if (postgres === undefined) throw new Error('Name the database with --postgres or DATABASE_URL.')
  return serverUrl('postgres', postgres)
}

function selectionOf({ table, exclude, role, lockTimeout }: SqlFlags): Selection {
  const listed = (names: string[] | undefined): string[] | undefined => names?.flatMap((name) => name.split(','))
  return { tables: listed(table), exclude: listed(exclude), roles: listed(role), lockTimeout }
}

async function change(flags: SqlFlags, title: string, run: typeof uninstall): Promise<TriggerChanges> {
  const [prefix, url] = [prefixOf(flags), urlOf(flags)]
  const progress = startProgress(title)
  const changes = await withConnection(url, (connection) =>
    run(connection, prefix, {
      ...selectionOf(flags),
      onProgress: ({ table, done, total }) => progress.update(done / total, `${done} of ${total}, ${printable(table)}`),
    }),
  ).finally(progress.end)
  for (const { table, reason } of changes.skipped) print([`Skipped ${table}, which ${reason}.`])
  return changes
}

/** To standard error, since the output may be SQL or JSON. */
function advise(flags: SqlFlags): void {
  for (const advice of schemaToolAdvice(schemaOf(prefixOf(flags)))) console.error(printable(advice))
}

export async function runInstall(flags: SqlFlags): Promise<void> {
  if (flags.print) process.stdout.write(installScript(prefixOf(flags), selectionOf(flags)))
  else {
    const { changed, unchanged } = await change(flags, 'Installing triggers', installQuietly)
    print([`Installed triggers on ${counted(changed.length, 'table')}; ${unchanged.length} had them already.`])
  }
  advise(flags)
}

export async function runUninstall(flags: SqlFlags): Promise<void> {
  const { changed } = await change(flags, 'Removing triggers', uninstall)
  print([`Removed the triggers from ${counted(changed.length, 'table')}.`])
}

function describeTable({ obstacle, keys, newKeys, hasTriggers, isOutdated, isUpToDate }: TableState): string {
  if (obstacle) return `not cached: it ${obstacle}`
  if (!keys && isOutdated) return 'not cached: its triggers are those of unstale 0.2'
  if (!keys && hasTriggers)
    return 'not cached: its trigger is altered, may not write to the log, or is missing on a child'
  if (!keys) return 'not cached: its trigger is missing'
  const behind = newKeys.length > 0 ? `; not yet by ${newKeys.join(', ')}` : '; its trigger is out of date'
  const pending = isUpToDate ? '' : behind
  return `cached ${keys.length > 0 ? `by ${keys.join(', ')}` : 'as a whole'}${pending}`
}

export async function runStatus(flags: SqlFlags): Promise<void> {
  const prefix = prefixOf(flags)
  const { all, isReady } = await withConnection(urlOf(flags), async (connection) => ({
    all: await readTables(connection, schemaOf(prefix)),
    isReady: await isLogReady(connection, schemaOf(prefix)),
  }))
  const tables = selectTables(all, selectionOf(flags))
  const due = tables.filter(needsInstall)
  if (due.length > 0 || !isReady) process.exitCode = 1
  advise(flags)
  if (flags.json) {
    const rows = tables.map(({ schema, name, obstacle, keys, newKeys }) => ({ schema, name, obstacle, keys, newKeys }))
    return console.log(JSON.stringify(rows, null, 2))
  }
  const width = tables.reduce((most, { sqlName }) => Math.max(most, sqlName.length), 0)
  const install = `Run "${installCommand(prefix)}" for`
  let summary = 'There is nothing to install.'
  if (due.length > 0) summary = `${install} ${counted(due.length, 'table')}.`
  else if (!isReady) summary = `${install} the log, which is missing or out of date.`
  print([...tables.map((table) => `${table.sqlName.padEnd(width)}  ${describeTable(table)}`), summary])
}

function describeDependency({ table, column, keysFrom, remedy }: TableDependency): string[] {
  if (column)
    return [`  ${table}: the rows with its values of ${keysFrom ? `${column}, looked up in ${keysFrom}` : column}`]
  const advice = remedy.length > 0 ? 'To depend on rows only, run:' : 'No equality on a key confines it.'
  return [`  ${table}: every row. ${advice}`, ...remedy.map((command) => `    ${command}`)]
}

export async function runExplain(query: string, flags: SqlFlags): Promise<void> {
  const prefix = prefixOf(flags)
  const found = await withConnection(urlOf(flags), (client) => explain(client, prefix, query))
  if (flags.json) console.log(JSON.stringify(found, null, 2))
  else if (found.isCached) print(['Cached. It depends on:', ...found.dependsOn.flatMap(describeDependency)])
  else print([`Not cached: ${found.reason}.`, ...found.remedy.map((command) => `Run "${command}".`)])
}
