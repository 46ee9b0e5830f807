/** `installTriggers` and `uninstallTriggers`, for any driver. */
import { checkNames } from '../base/checks.ts'
import type { Cache } from '../contract/api.ts'
import type { TriggerChanges, TriggerOptions } from './api.ts'
import { prefixOf, splitArguments } from './options.ts'
import type { install } from './postgres/install.ts'
import type { OwnConnection } from './postgres/server.ts'

export type WithConnection = <T>(given: unknown, use: (connection: OwnConnection) => Promise<T>) => Promise<T>

export async function changeTriggers<Options extends TriggerOptions>(
  withConnection: WithConnection,
  change: typeof install,
  first: Cache | Options | undefined,
  second: Options | undefined,
): Promise<TriggerChanges> {
  const [extension, options] = splitArguments(first, second)
  checkNames(
    options,
    ['connection', 'prefix', 'tables', 'exclude', 'roles', 'lockTimeout', 'onProgress'],
    'The triggers',
  )
  const prefix = prefixOf(extension, options)
  return withConnection(options.connection, (connection) => change(connection, prefix, options))
}
