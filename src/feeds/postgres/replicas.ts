import { badOption, checkNames, listOf, optionalFunction, requiredFunction } from '../../base/checks.ts'
import { UnstaleError } from '../../base/errors.ts'
import { nodeRuntime } from '../../base/node-runtime.ts'
import { ignore, within } from '../../base/waits.ts'
import type { LoadContext } from '../../contract/api.ts'
import { feedFault } from '../faults.ts'
import type { ClientPool, PooledClient, ReplicaOptions, ReplicaReader, ReplicaStats } from './api.ts'
import { type Position, primaryPosition, replicaPosition, Samples } from './positions.ts'

/** How old the primary's last sample, or a connection's position, may be before a read renews it. */
const RENEW_AFTER_MS = 50
const PATIENCE_MS = 1_000
const REST_MS = 1_000
/** `writtenWithin` reads the clock a little later than we do. */
const CLOCK_MARGIN_MS = 2
const ON_PRIMARY = Symbol('on primary')

interface Replica<Client> {
  readonly pool: ClientPool<Client>
  /** Set from a fault until a probe in the background succeeds, so that reads do not wait for it again. */
  probeAt: number | undefined
}

/**
 * Lets loaders read replicas, but only those that have every write which invalidated the ids being loaded.
 *
 * A new process uses the primary until a replica has passed the moment of its first read, and so does every read while
 * the store is down. A replica that is down, takes over a second to answer, or is on another cluster or timeline is
 * reported and passed over until it recovers. After a failover, a role with `pg_read_all_stats` sees at once that a
 * replica follows the new primary, and others by the next restartpoint. The reader needs no closing.
 * @example
 * const reader = replicaReader({ primary, replicas: [replica] })
 * const load = (id, context) => reader.read(context, (client) => findUser(client, id))
 */
export function replicaReader<Client extends PooledClient>(options: ReplicaOptions<Client>): ReplicaReader<Client> {
  checkNames(options, ['primary', 'replicas', 'onError'], 'replicaReader')
  const replicas = listOf(options.replicas, 'replicas', 'BAD_OPTION').map((pool) => checkPool(pool, 'A replica'))
  return new Router(checkPool(options.primary, 'primary'), replicas, optionalFunction(options.onError, 'onError'))
}

class Router<Client extends PooledClient> implements ReplicaReader<Client> {
  readonly #runtime = nodeRuntime()
  readonly #primary: ClientPool<Client>
  readonly #replicas: readonly Replica<Client>[]
  readonly #onError: (error: Error) => void
  readonly #samples = new Samples()
  /** By connection: a pool's address may lead to several servers, and one that restarts can be further back. */
  readonly #positions = new WeakMap<Client, Position & { readonly at: number }>()
  readonly #stats: ReplicaStats = { replicaReads: 0, primaryReads: 0, faults: 0 }
  #sampleAt = 0
  #turn = 0

  constructor(primary: ClientPool<Client>, pools: ClientPool<Client>[], onError: ((error: Error) => void) | undefined) {
    this.#primary = primary
    this.#replicas = pools.map((pool) => ({ pool, probeAt: undefined }))
    this.#onError = onError ?? this.#runtime.warn
  }

  readonly read = async <R>(context: LoadContext, query: (client: Client) => R | PromiseLike<R>): Promise<R> => {
    if (typeof context?.writtenWithin !== 'function') {
      throw badOption('The first argument of read', "the loader's context, which is its second parameter", context)
    }
    requiredFunction(query, 'The callback of read')
    if (this.#replicas.length > 0) this.#sample()
    const first = this.#turn++
    for (let step = 0; step < this.#replicas.length; step++) {
      const result = await this.#tryReplica(this.#replicas[(first + step) % this.#replicas.length], context, query)
      if (result === ON_PRIMARY) continue
      this.#stats.replicaReads++
      return result
    }
    this.#stats.primaryReads++
    return withClient(this.#primary, query)
  }

  readonly stats = (): ReplicaStats => ({ ...this.#stats })

  async #tryReplica<R>(
    replica: Replica<Client>,
    context: LoadContext,
    query: (client: Client) => R | PromiseLike<R>,
  ): Promise<R | typeof ON_PRIMARY> {
    if (replica.probeAt !== undefined) {
      if (this.#runtime.now() >= replica.probeAt) this.#probe(replica)
      return ON_PRIMARY
    }
    const checked = await this.#checkOut(replica)
    if (!checked) return ON_PRIMARY
    try {
      return this.#suffices(checked.position, context) ? await query(checked.client) : ON_PRIMARY
    } catch (error) {
      if (context.signal.aborted) throw error
      // A lost connection, a conflict with replay, or a table that has not arrived. The primary has the last word.
      this.#stats.faults++
      return ON_PRIMARY
    } finally {
      giveBack(checked.client)
    }
  }

  #suffices(position: Position, { writtenWithin }: LoadContext): boolean {
    const completeAt = this.#samples.completeAt(position)
    if (completeAt === undefined) return false
    const askedUntil = this.#runtime.now() + CLOCK_MARGIN_MS
    return !writtenWithin(askedUntil - completeAt) && this.#runtime.now() <= askedUntil
  }

  /** The position is read before the loader's query: within one statement, the snapshot would be the older. */
  async #checkOut(replica: Replica<Client>): Promise<{ client: Client; position: Position } | undefined> {
    const taking = take(replica.pool)
    const checking = taking.then(async (client) => ({ client, position: await this.#positionOf(client) }))
    try {
      const checked = await within(this.#runtime, PATIENCE_MS, checking)
      replica.probeAt = undefined
      return checked
    } catch (error) {
      taking.then((client) => giveBack(client, true), ignore)
      replica.probeAt = this.#runtime.now() + REST_MS
      this.#report(error, 'A replica cannot be read')
      return undefined
    }
  }

  async #positionOf(client: Client): Promise<Position> {
    const at = this.#runtime.now()
    const known = this.#positions.get(client)
    if (known && at < known.at + RENEW_AFTER_MS) return known
    const position = await replicaPosition(client)
    if (position.history !== (this.#samples.history ?? position.history)) {
      const remedy = 'Check its address. After a failover this passes once it follows the new primary.'
      throw new UnstaleError('FEED_FAILED', "A replica is not on the primary's cluster and timeline.", remedy)
    }
    this.#positions.set(client, { ...position, at })
    return position
  }

  #probe(replica: Replica<Client>): void {
    replica.probeAt = Number.POSITIVE_INFINITY
    void this.#runtime.detached(() => this.#checkOut(replica)).then((checked) => checked && giveBack(checked.client))
  }

  /** Reads start the samples, so an idle reader costs nothing and needs no closing. None of them waits for one. */
  #sample(): void {
    const at = this.#runtime.now()
    if (at < this.#sampleAt) return
    this.#sampleAt = Number.POSITIVE_INFINITY
    this.#runtime
      .detached(() => withClient(this.#primary, primaryPosition))
      .then(
        (position) => {
          this.#samples.add(at, position)
          this.#sampleAt = at + RENEW_AFTER_MS
        },
        (error) => {
          this.#sampleAt = this.#runtime.now() + REST_MS
          this.#report(error, "The primary's position cannot be read")
        },
      )
  }

  #report(error: unknown, problem: string): void {
    this.#stats.faults++
    const fault = feedFault(error, problem, 'Loaders use the primary meanwhile.')
    void (async () => this.#onError(fault))().catch(() => this.#runtime.warn(fault))
  }
}

function checkPool<Pool>(pool: Pool, what: string): Pool {
  if (typeof Object(pool).connect === 'function' && 'totalCount' in Object(pool)) return pool
  throw badOption(what, 'a pg Pool', pool)
}

/** A pool does not listen to a client that is out, whose lost connection would then end the process. */
async function take<Client extends PooledClient>(pool: ClientPool<Client>): Promise<Client> {
  const client = await pool.connect()
  client.on('error', ignore)
  return client
}

function giveBack(client: PooledClient, isBroken = false): void {
  client.release(isBroken)
  client.off('error', ignore)
}

async function withClient<Client extends PooledClient, R>(
  pool: ClientPool<Client>,
  task: (client: Client) => R | PromiseLike<R>,
): Promise<R> {
  const client = await take(pool)
  try {
    return await task(client)
  } finally {
    giveBack(client)
  }
}
