import { badOption } from '../../base/checks.ts'
import { UnstaleError } from '../../base/errors.ts'
import type { QueryCache } from '../api.ts'
import { addressKey } from '../names.ts'
import type { Address, Shared } from '../shared.ts'
import { Callers } from './callers.ts'
import { PoolFront } from './front.ts'
import { isVersion4, type Options, PLAIN, type Postgres, plainOf, type Sql } from './internals.ts'
import { Link, type Pool } from './link.ts'
import { openConnection } from './own-connection.ts'
import { Transport, throughTransport } from './transport.ts'

const addressOf = ({ path, host, port, database, user }: Options): string =>
  addressKey(path || host[0], port[0], database, user)

/** Gives a `postgres` function whose pools cache. It does not load postgres.js itself. */
export function wrapPostgres<Given extends object>(shared: Shared, given: Given): Given & QueryCache {
  if (typeof given !== 'function' || !('PostgresError' in given))
    throw badOption('The driver of cachedPostgres', 'the default export of postgres, of version 3.4 or 4', given)
  const postgres = plainOf(given)
  const { primary } = shared.settings
  if (primary) {
    const { options } = postgres(primary)
    shared.primary ??= { key: addressOf(options), connect: () => openConnection(postgres, options) }
  }
  const caching: Postgres = (...args) => {
    const plain = postgres(...args)
    const { options } = plain
    if (options.host.length === 1 || options.path || isVersion4(options)) return openPool(shared, postgres, plain)
    const problem =
      'The queries of a pool with several hosts are not cached, since postgres.js 3 does not say which it uses.'
    shared.reportError(new UnstaleError('SQL_SETUP', problem, 'Upgrade to postgres.js 4, or name one host.'))
    // A loader that reads through it must not be stored.
    return new Callers(shared, plain).watch(plain)
  }
  return Object.assign(caching, given, shared.api, { [PLAIN]: postgres })
}

function openPool(shared: Shared, postgres: Postgres, plain: Sql): Sql {
  const { options } = plain
  /**
   * Its idle connections may close while entries that were built from its queries are still being read. This set stands
   * for it at each address, so that a pool which is never ended can be collected.
   */
  const addresses = new Set<Address>()
  const pool: Pool = {
    shared,
    options,
    callers: new Callers(shared, plain),
    links: new Map(),
    join(link) {
      const own = options.path ? options : { ...options, host: [link.host as string], port: [link.port] }
      const address = shared.join(addressOf(own), link)
      addresses.add(shared.join(address.key, addresses))
      address.connect = () => openConnection(postgres, own)
      return address
    },
  }
  const sql = postgres(
    throughTransport(options, ({ connection }, host, port) =>
      connection.replication ? new Transport(options, host, port) : new Link(pool, host, port),
    ),
  )
  const front = new PoolFront(shared, pool.callers, sql)
  // Whoever copies the options must get the TLS that was asked for.
  sql.options = new Proxy(sql.options, {
    get: (used, name) => Reflect.get(name === 'ssl' || name === 'socket' ? options : used, name),
  })
  const { close, end } = sql
  sql.close = () => {
    front.flush()
    return close()
  }
  sql.end = async (...args) => {
    front.end()
    await end(...args)
    await Promise.all(Array.from(addresses, (address) => shared.part(address, addresses, false)))
  }
  if (Symbol.asyncDispose in sql) Reflect.set(sql, Symbol.asyncDispose, () => sql.end())
  return pool.callers.watch(sql, front.take)
}
