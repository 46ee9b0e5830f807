/** What all connections of one caching driver have in common, whichever driver it is. The core sees it as its `Host`. */
import { requiredFunction } from '../base/checks.ts'
import { noteForeignRead } from '../base/foreign-reads.ts'
import { nodeRuntime } from '../base/node-runtime.ts'
import type { Runtime, Timer } from '../base/runtime.ts'
import type { Entries, Extension, RunningLoad } from '../cache/extension.ts'
import { LocalCopies } from '../local/copies.ts'
import type { QueryCache } from './api.ts'
import { Database } from './core/database.ts'
import { Dormant } from './core/follower.ts'
import type { Enclosure, Host, Sample, Stored, Warning } from './core/host.ts'
import type { Mailbox, Message } from './core/peers.ts'
import { Statements } from './core/statements.ts'
import { schemaOf } from './names.ts'
import type { AllSettings } from './options.ts'
import { PostOffice } from './post-office.ts'
import { type OwnConnection, PostgresServer } from './postgres/server.ts'
import { Reporter } from './report/reporter.ts'
import { Sampler } from './samples.ts'
import { totalOf } from './statement-stats.ts'
import { UncachedBlocks } from './uncached.ts'
import { Warnings } from './warnings.ts'
import { LogFeed } from './with-cache/composer.ts'
import { Enclosures } from './with-cache/enclosures.ts'

const SHAPES_IN_STATS = 50
/** For programs that open a connection for each job. PostgreSQL waits five times as long before it refuses to drop a database. */
const LINGER_MS = 1_000

/** On whose behalf a query is made. It is read when the query is made, since queues lose the async context. */
export interface Caller {
  readonly load: RunningLoad | undefined
  readonly isUncached: boolean
}

const NOBODY: Caller = { load: undefined, isUncached: false }

/** The way to one database. The cache's own connection must not outlast the application's use of it. */
export interface Address {
  readonly key: string
  readonly database: Database
  readonly users: Set<object>
  /** With the newest credentials that have worked. */
  connect: (() => Promise<OwnConnection>) | undefined
  linger: Timer | undefined
}

export class Shared implements Host {
  /** Never a test suite's fake clock, since the server is real. */
  readonly runtime: Runtime = nodeRuntime(false)
  readonly settings: AllSettings
  readonly copies: LocalCopies<Stored>
  readonly statements = new Statements()
  readonly reporter = new Reporter(this.runtime, () => this.statements.stats(), this.reportError.bind(this))
  /** The way to the database that the option `primary` names, which a driver fills in. */
  primary: Pick<Address, 'key' | 'connect'> | undefined
  readonly #extension: Extension | undefined
  /** Holds nothing, but has the mode and the statistics of queries. */
  readonly #collection: Entries | undefined
  readonly #postOffice: PostOffice
  readonly #enclosures: Enclosures | undefined
  readonly #sampler: Sampler
  readonly #warnings: Warnings
  #uncached: UncachedBlocks | undefined
  readonly #addresses = new Map<string, Address>()

  constructor(extension: Extension | undefined, settings: AllSettings) {
    this.settings = settings
    this.copies = new LocalCopies(settings.maxBytes || 1)
    this.#extension = extension
    this.#postOffice = new PostOffice(this.runtime, extension)
    this.#sampler = new Sampler(this.runtime, extension, settings.sample, this.reportError.bind(this))
    this.#warnings = new Warnings(settings.prefix)
    if (!extension) return
    this.#collection = extension.entries('(sql)')
    this.#enclosures = new Enclosures(extension)
    extension.addStats('(sql)', () => {
      const statements = this.statements.stats()
      const { hits, misses } = totalOf(statements)
      return {
        hits,
        nearHits: hits,
        misses,
        loads: misses,
        ...this.#sampler.counts,
        statements: statements.slice(0, SHAPES_IN_STATS),
      }
    })
    extension.beforeClose(async () => {
      await Promise.all(Array.from(this.#addresses.values(), ({ database }) => database.rest()))
    })
  }

  get obstacle(): string | undefined {
    if (this.settings.maxBytes === 0) return 'near is false'
    if (this.#extension?.isClosed) return 'the cache is closed'
    const mode = this.#collection?.mode ?? 'on'
    return mode === 'on' ? undefined : `the cache is in the mode ${mode}`
  }

  /** What a driver adds to its module. */
  get api(): QueryCache {
    return {
      uncached: (task) => {
        this.#uncached ??= new UncachedBlocks(this.runtime)
        return this.#uncached.run(requiredFunction(task, 'The task of uncached'))
      },
      stats: () => this.statements.stats(),
      report: (file) => this.reporter.write(file),
    }
  }

  /** For a call that reads nothing, but whose failure a loader might turn into a value. */
  loadToSpoil(): RunningLoad | undefined {
    const extension = this.#extension
    return extension?.runtime.loads.isWatching && extension.runtime.loads.current()
      ? extension.currentLoad()
      : undefined
  }

  caller(): Caller {
    const load = this.#extension?.currentLoad()
    const isUncached = this.#uncached?.covers() ?? false
    if (!load && this.runtime.loads.isWatching)
      noteForeignRead(this.#extension, 'a query through a driver that was not given this cache')
    return load || isUncached ? { load, isUncached } : NOBODY
  }

  /** `key` is equal for connections that go the same way to the same database. */
  join(key: string, user: object): Address {
    const address = this.#addresses.get(key) ?? this.#newAddress(key)
    address.users.add(user)
    address.linger?.cancel()
    return address
  }

  /** The last user to leave closes the database: at once, or if it `lingers`, unless another has joined by then. */
  part(address: Address, user: object, lingers: boolean): Promise<void> | undefined {
    if (!address.users.delete(user) || address.users.size > 0) return undefined
    const close = (): Promise<void> => {
      const primary = this.primary && this.#addresses.get(this.primary.key)
      this.#addresses.delete(address.key)
      if (primary) void this.part(primary, address, false)
      return address.database.close()
    }
    if (!lingers) return close()
    address.linger = this.runtime.timer(LINGER_MS, close)
    return undefined
  }

  onBeat(): void {
    // That is how it hears of the command line's questions.
    this.#extension?.watermarks.poll()
  }

  newName(): string {
    return this.#postOffice.name + this.runtime.uniqueId()
  }

  openMailbox(receive: (message: Message) => void): Mailbox | undefined {
    return this.#postOffice.open(receive)
  }

  enclose(): Enclosure | undefined {
    return this.#enclosures?.open()
  }

  takesSample(): boolean {
    return this.#sampler.takesSample()
  }

  deferSample(): void {
    this.#sampler.defer()
  }

  compare(sample: Sample): void {
    this.#sampler.compare(sample)
  }

  report(warning: Warning): void {
    const error = this.#warnings.errorFor(warning)
    if (error) this.reportError(error)
  }

  /** Hands on a fault that no caller sees. */
  reportError(error: Error): void {
    const { onError } = this.settings
    if (this.#extension) this.#extension.report(error)
    // The user's function may throw or reject, and neither may reach a query.
    else if (onError) (async () => onError(error))().catch(this.runtime.warn)
    else this.runtime.warn(error)
  }

  #newAddress(key: string): Address {
    const connect = async (): Promise<OwnConnection> => {
      if (!address.connect || !database.isAwake) throw new Dormant('the database is not in use')
      const connection = await address.connect()
      if (database.isAwake) return connection
      await connection.close()
      throw new Dormant('the database is not in use')
    }
    const server = new PostgresServer(this.runtime, schemaOf(this.settings.prefix), connect)
    const database = new Database(this, server)
    const address: Address = { key, database, users: new Set(), connect: undefined, linger: undefined }
    database.composer = this.#extension && new LogFeed(this.#extension, database)
    database.findSiblings = () =>
      Array.from(this.#addresses.values(), (other) => other.database).filter(
        ({ identity }) => identity === database.identity,
      )
    const { primary } = this
    server.hasReplicas = primary?.key === key
    if (primary && primary.key !== key) {
      database.findPrimary = () => {
        const found = this.join(primary.key, address)
        found.connect ??= primary.connect
        return found.database
      }
    }
    this.#addresses.set(key, address)
    return address
  }
}
