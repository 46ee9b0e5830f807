/** A connection of the cache's own, or of an install, made with pg. */
import type pg from 'pg'
import type { OwnConnection } from '../postgres/server.ts'
import { isCaching } from './internals.ts'

const CONNECT_MS = 10_000

/** The application may have changed pg's parsers for the whole process. */
export const AS_TEXT = { getTypeParser: () => String } as unknown as pg.CustomTypesConfig

/** With `deadlineMs`, a statement that takes longer closes it, and it does not keep the process alive. */
export async function openConnection(
  Client: typeof pg.Client,
  config: pg.ClientConfig,
  deadlineMs?: number,
): Promise<OwnConnection> {
  if (isCaching(Client)) return openConnection(Object.getPrototypeOf(Client), config, deadlineMs)
  const deadlines = { connectionTimeoutMillis: CONNECT_MS, query_timeout: deadlineMs, statement_timeout: undefined }
  const plainly = { binary: false, pipeline: false, Promise: undefined }
  // A pool hides its password from spreading.
  const settings = {
    fallback_application_name: 'unstale',
    ...config,
    password: config.password,
    ...deadlines,
    ...plainly,
  }
  const client: pg.Client & { ref?(): void; unref?(): void } = new Client(settings as pg.ClientConfig)
  let isLost = false
  const close = (): Promise<void> => {
    isLost = true
    return client.end().catch(() => {})
  }
  client.on('error', () => void close())
  const connected = client.connect()
  if (deadlineMs) client.unref?.()
  try {
    await connected
  } catch (error) {
    void close()
    throw error
  }
  return {
    get isLost() {
      return isLost
    },
    async ask(text, parameters) {
      try {
        const results = await client.query({ text, values: parameters as string[], rowMode: 'array', types: AS_TEXT })
        return [results].flat().flatMap(({ rows }) => rows)
      } catch (error) {
        if (!isRefusal(error)) void close()
        throw error
      }
    },
    close() {
      // Its caller may be all that keeps the process alive.
      client.ref?.()
      return close()
    },
  }
}

/** The server has refused a statement, and the connection goes on. Its word for the severity may be translated. */
export function isRefusal(error: unknown): boolean {
  const { severity, code = '' } = error as pg.DatabaseError
  return severity !== undefined && !/^(08|57P|25P0[34])/.test(code)
}
