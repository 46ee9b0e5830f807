import type { Duration } from '../base/duration.ts'
import type { StatementStats } from '../contract/api.ts'

/** The options of the query cache, whatever its driver. */
export interface QueryCacheOptions {
  /** How long a result that no write has replaced is kept. Default: `'1h'`. */
  readonly ttl?: Duration | undefined
  /** How long a write by another program may stay hidden. With 0, a hit is as fresh as the database. Default: `'100ms'`. */
  readonly maxLag?: Duration | undefined
  /** The memory that results may take in this process, or `false` to keep none. Default: 64 MiB. */
  readonly near?: boolean | { readonly maxBytes?: number | undefined } | undefined
  /** The share of hits that are compared with the database. Default: 0. */
  readonly sample?: number | undefined
  /** Tables and views whose queries are never cached, as `name` or `schema.name`. */
  readonly exclude?: readonly string[] | undefined
  /** Your functions whose results depend on their arguments alone, spelled as your queries spell them. */
  readonly pureFunctions?: readonly string[] | undefined
  /** The `postgres://` URL of the primary, so that reads from its streaming replicas are cached too. */
  readonly primary?: string | undefined
  /** Only without a cache, which has its own. Default: `'unstale'`. */
  readonly prefix?: string | undefined
  /** Only without a cache, which has its own. It gets the faults that no caller sees. Default: a process warning. */
  readonly onError?: ((error: Error) => void) | undefined
}

/** What the query cache adds to a driver. */
export interface QueryCache {
  /**
   * Sends the queries that `task` makes to the database.
   * @example const user = await pg.uncached(() => prisma.user.findUnique({ where: { id } }))
   */
  uncached<R>(task: () => R): Promise<Awaited<R>>
  /**
   * The reads of this process by statement shape, the most frequent first, for up to 1,000 shapes. With a cache, the
   * first fifty are also in `cache.stats()['(sql)']`, the metric `unstale.sql.reads`, `unstale top` and `unstale
   * doctor`.
   */
  stats(): StatementStats[]
  /**
   * Writes a page about the reads of this process, and keeps it up to date until the process exits.
   *
   * Times run from the call to the server's answer, so they include the network and any delay in a busy process. A hit
   * counts as saving its statement's average miss.
   * @example pg.report('unstale.html')
   */
  report(file: string): void
}

/**
 * The options of `installTriggers` and `uninstallTriggers`.
 *
 * Each install replaces its role's last choice of tables and roles, and several roles may each install on their own
 * tables. It refuses before it changes anything if the server is read-only or too old, if `set_config` has been
 * revoked, if a named table or role is unknown, or if it cannot create its schema.
 *
 * A dropped table's function, and a role's grant on the log, go once a `DROP TABLE` or `REVOKE` through the driver has
 * committed. After another program's, they go within a few seconds while a process is reading, or at the next install.
 */
export interface TriggerOptions<Connection = unknown> {
  /** A `postgres://` URL, or a pool or the settings of the driver, for the role that owns the tables. */
  readonly connection: string | URL | Connection
  /** Only without a cache, which has its own. Default: `'unstale'`. */
  readonly prefix?: string | undefined
  /** As `name` or `schema.name`. Default: every table that the role owns. */
  readonly tables?: readonly string[] | undefined
  /** Tables to leave without triggers. */
  readonly exclude?: readonly string[] | undefined
  /** Roles that may see the keys of all written rows, although they may not read them all. */
  readonly roles?: readonly string[] | undefined
  /** How long to wait for each table's lock, during which its writers wait too. Default: `'2s'`. */
  readonly lockTimeout?: Duration | undefined
  readonly onProgress?: ((progress: { table: string; done: number; total: number }) => void) | undefined
}

/** What `installTriggers` or `uninstallTriggers` did with each table. */
export interface TriggerChanges {
  /** Tables whose triggers were created, repaired or removed. */
  readonly changed: readonly string[]
  readonly unchanged: readonly string[]
  readonly skipped: readonly { readonly table: string; readonly reason: string }[]
}
