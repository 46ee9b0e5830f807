import { createHash } from 'node:crypto'
import pg from 'pg'
import { badOption } from '../../base/checks.ts'
import { UnstaleError } from '../../base/errors.ts'
import { withWholePassword } from '../../base/postgres.ts'
import { feedFault } from '../faults.ts'

/** How long the server waits for a silent feed before it lets another process take over. */
export const SILENCE_MS = 5_000
const DEADLINE_MS = 10_000
export const APPLICATION_NAME = 'unstale_feed'

export function clientSettings(connection: unknown): pg.ClientConfig {
  if (connection instanceof URL) return clientSettings(connection.href)
  if (typeof connection === 'string' && /^\s*(postgres(ql)?:\/\/|socket:|\/)/i.test(connection)) {
    return { connectionString: withWholePassword(connection.trim()) }
  }
  const given = Object(connection)
  const settings: pg.ClientConfig = 'totalCount' in given ? given.options : given
  // Without either, pg would try localhost.
  if ('query' in settings || !(settings.connectionString || settings.host)) {
    throw badOption(
      'connection',
      'a postgres:// URL, a pg pool, or pg settings with host or connectionString',
      connection,
    )
  }
  // A pool hides its password from spreading.
  return { ...settings, password: settings.password }
}

export function newClient(settings: pg.ClientConfig, onLost: (error: Error) => void, extra?: object): pg.Client {
  const ours = { connectionTimeoutMillis: DEADLINE_MS, query_timeout: DEADLINE_MS, keepAlive: true, binary: false }
  // The application may have changed pg's parsers for the whole process.
  const types = { getTypeParser: (type: number) => (type === pg.types.builtins.JSON ? JSON.parse : String) }
  return new pg.Client({ ...settings, ...ours, types, ...extra } as pg.ClientConfig).on('error', onLost)
}

async function connect(client: pg.Client): Promise<void> {
  // A client that is hung up on while it connects never answers. Its query then rejects.
  await Promise.race([client.connect(), new Promise((resolve) => client.once('end', resolve))])
}

/** `settings` are SQL. They override whatever the role or the URL has set. */
export async function open(client: pg.Client, settings: readonly string[]): Promise<void> {
  await connect(client)
  const all = [`application_name = ${APPLICATION_NAME}`, 'statement_timeout = 0', ...settings]
  await client.query(all.map((setting) => `SET ${setting}`).join('; '))
}

/** A connection, or `inTurn` of one. */
export interface Control {
  query(query: string | pg.QueryConfig, values?: unknown[]): Promise<pg.QueryResult>
}

/** For a connection that several tasks share, since pg deprecates sending a query while another is under way. */
export function inTurn(client: pg.Client): Control {
  let last: Promise<unknown> = Promise.resolve()
  return {
    query(query, values) {
      const result = last.then(() => client.query(query, values))
      last = result.catch(() => {})
      return result
    },
  }
}

export function openControl(client: pg.Client): Promise<void> {
  return open(client, [
    // Heartbeats must reach the disk to be streamed, but need not wait for a standby.
    'synchronous_commit = local',
    "default_transaction_isolation = 'read committed'",
    'lock_timeout = 200',
    'jit = off',
  ])
}

export const CONNECTION_REMEDY = 'Check the connection, which must go straight to the primary and not through a pooler.'

async function withClient<T>(settings: pg.ClientConfig, task: (client: pg.Client) => Promise<T>): Promise<T> {
  let client: pg.Client | undefined
  try {
    // A lost connection also fails the query that is using it.
    client = newClient(settings, () => {})
    return await task(client)
  } catch (error) {
    throw feedFault(error, 'A call to PostgreSQL failed', CONNECTION_REMEDY)
  } finally {
    if (client) hangUp(client)
  }
}

export function withControl<T>(settings: pg.ClientConfig, task: (client: pg.Client) => Promise<T>): Promise<T> {
  return withClient(settings, (client) => openControl(client).then(() => task(client)))
}

/**
 * Behind a pooler that shares sessions, the feed's settings would pass to the application's own transactions. Such a
 * pooler gives one client two sessions, or two clients one, whether it takes its sessions in turn or reuses the last.
 */
export function refusePooler(settings: pg.ClientConfig): Promise<void> {
  const sessionOf = async (client: pg.Client): Promise<string> =>
    (await client.query('SELECT pg_backend_pid() AS pid')).rows[0].pid
  return withClient(settings, (one) =>
    withClient(settings, async (other) => {
      await Promise.all([connect(one), connect(other)])
      const seen: string[] = []
      for (const client of [one, one, other, other, one]) seen.push(await sessionOf(client))
      if (seen[0] === seen[1] && seen[0] === seen[4] && seen[2] === seen[3] && seen[0] !== seen[2]) return
      const remedy = "Give the feed the primary's own address; the application can keep using the pooler."
      throw new UnstaleError('FEED_SETUP', 'The connection leads to a pooler that shares its sessions.', remedy)
    }),
  )
}

/** Says goodbye, but does not wait for a server that may be gone. */
export function hangUp(client: pg.Client): void {
  client.end().catch(() => {})
  client.connection.stream.destroy()
}

export async function selectJson<T>(client: Control, select: string, values: unknown[] = []): Promise<T[]> {
  const query = { name: digest(select), text: `SELECT row_to_json(found) AS row FROM (${select}) found`, values }
  return (await client.query(query)).rows.map(({ row }) => row)
}

export const digest = (value: unknown): string =>
  createHash('sha256').update(JSON.stringify(value)).digest('hex').slice(0, 16)

/** Names the slot and the publication. Slots are shared by all databases of a server. */
export function slotName(database: string, prefix: string, name: string | undefined): string {
  const readable = (name ?? prefix).toLowerCase().replace(/[^a-z0-9]+/g, '_')
  return `unstale_${readable.slice(0, 30)}_${digest([database, prefix, name]).slice(0, 10)}`
}

/** Held by the active feed's session. */
export async function tryLock(client: Control, slot: string): Promise<boolean> {
  const key = BigInt.asIntN(64, BigInt(`0x${digest(slot)}`))
  const [{ held }] = await selectJson<{ held: boolean }>(client, 'SELECT pg_try_advisory_lock($1) AS held', [`${key}`])
  return held
}
