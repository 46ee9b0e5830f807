/** One simulated process of an application with the query cache. Its calls judge what they are given. */
import { TIMER_SLACK_MS } from '../../../../src/base/waits.ts'
import { extensionOf } from '../../../../src/cache/extension.ts'
import type { Tools } from '../../../../src/check/scenario.ts'
import type { SimulatedProcess } from '../../../../src/check/simulation/process.ts'
import { BrokenPromise } from '../../../../src/check/simulation/system.ts'
import type { Collection } from '../../../../src/contract/api.ts'
import { LocalCopies } from '../../../../src/local/copies.ts'
import { Database } from '../../../../src/sql/core/database.ts'
import type { Host } from '../../../../src/sql/core/host.ts'
import { PostOffice } from '../../../../src/sql/post-office.ts'
import { LogFeed } from '../../../../src/sql/with-cache/composer.ts'
import type { SimulatedLog } from './log.ts'
import { OwnConnection } from './own-connection.ts'
import { type Answer, Pool, type Verb } from './pool.ts'
import type { SimulatedPostgres } from './postgres.ts'

const TTL_MS = 3_600_000

export interface Setup {
  readonly lagMs: number
  /** `near` is Redis too, with a near cache for the entries that are built from queries. */
  readonly store: 'none' | 'redis' | 'near'
}

export class Application {
  readonly database: Database
  readonly #process: SimulatedProcess
  readonly #postgres: SimulatedPostgres
  readonly #lagMs: number
  readonly #pool: Pool
  readonly #replicaPool: Pool
  readonly #entries: Collection<number, number> | undefined
  /** The server that its connections lead to, unless that has gone. */
  #server: SimulatedLog

  constructor({ createCache }: Tools, process: SimulatedProcess, postgres: SimulatedPostgres, { lagMs, store }: Setup) {
    const { runtime } = process
    const cache = store === 'none' ? undefined : createCache()
    const extension = cache && extensionOf(cache)
    const postOffice = new PostOffice(runtime, extension)
    const host: Host = {
      runtime,
      settings: { lagMs, ttlMs: TTL_MS, exclude: new Set(), pureFunctions: new Set() },
      copies: new LocalCopies(2 ** 20),
      obstacle: undefined,
      newName: () => postOffice.name + runtime.uniqueId(),
      openMailbox: (receive) => postOffice.open(receive),
      takesSample: () => false,
      deferSample() {},
      enclose: () => undefined,
      compare() {},
      report() {},
    }
    const poolOf = (name: string, isReplica: boolean): [Database, Pool] => {
      const server = new OwnConnection(process, postgres, isReplica)
      // Its name decides which tags share a fence, so it must be the same in every run.
      const database = Object.assign(new Database(host, server), { name })
      server.isWanted = () => database.isAwake
      return [database, new Pool({ process, postgres, database, isReplica })]
    }
    const [database, pool] = poolOf('1:', false)
    const [replica, replicaPool] = poolOf('2:', true)
    database.composer = extension && new LogFeed(extension, database)
    replica.findPrimary = () => database
    process.isSubscribed = true
    this.database = database
    this.#process = process
    this.#postgres = postgres
    this.#lagMs = lagMs
    this.#server = postgres.current
    this.#pool = pool
    this.#replicaPool = replicaPool
    const load = async (id: number): Promise<number> =>
      (await this.#pool.query('select', id, extension?.currentLoad())).value
    this.#entries = cache?.define('thing', { ttl: TTL_MS, near: store === 'near', load })
  }

  get(id: number): Promise<void> {
    return this.#read(id, () => this.#pool.query('select', id))
  }

  /** What the replica itself answers may be old. */
  getFromReplica(id: number): Promise<void> {
    return this.#read(id, () => this.#replicaPool.query('select', id), true)
  }

  getInTransaction(id: number): Promise<void> {
    return this.#pool.withConnection(async (query) => {
      await query('begin')
      await this.#read(id, () => query('select', id))
      await query('commit')
    })
  }

  getEntry(id: number): Promise<void> {
    const entries = this.#entries as Collection<number, number>
    return this.#judged(id, () => entries.get(id))
  }

  async lock(id: number): Promise<void> {
    this.#noteShown(await this.#pool.query('lock', id))
  }

  /** `limitMs` gives the longest that the cache may hold back the answer. */
  async write(verb: Verb | 'transaction', id: number, limitMs: () => number): Promise<void> {
    const answer = await (verb === 'transaction'
      ? this.#pool.withConnection(async (query) => {
          await query('begin')
          await query('update', id)
          return query('commit')
        })
      : this.#pool.query(verb, id))
    const { server, state, at } = answer.origin as NonNullable<Answer['origin']>
    this.#postgres.named(server).ledger.states[state].isResolved = true
    this.#noteShown(answer)
    const delayMs = this.#process.runtime.now() - at
    if (delayMs > 0) this.#process.sights.add('delayed write')
    if (delayMs > limitMs() + TIMER_SLACK_MS)
      throw new BrokenPromise('Bounded', `${this.#process.name}'s write resolved ${delayMs} ms after its commit.`)
  }

  reconnect(): void {
    this.#pool.closeIdle()
    this.#server = this.#postgres.current
  }

  #noteShown({ origin }: Answer): void {
    if (origin) this.#postgres.named(origin.server).ledger.noteShown(this.#process.name, origin.state)
  }

  #read(id: number, query: () => Promise<Answer>, judgesOnlyHits = false): Promise<void> {
    const { follower } = this.database
    const { standing } = follower
    return this.#judged(id, async () => {
      const { value, origin } = await query()
      if (!origin)
        this.#process.sights.add(follower.standing === standing ? 'unchecked query hit' : 'checked query hit')
      return origin && judgesOnlyHits ? undefined : value
    })
  }

  async #judged(id: number, read: () => Promise<number | undefined>): Promise<void> {
    const end = this.#server.ledger.beginRead(this.#process.name, id, this.#lagMs)
    end(
      await read().catch((error) => {
        end(undefined)
        throw error
      }),
    )
  }
}
