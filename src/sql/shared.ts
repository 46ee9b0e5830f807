/** What all connections of one caching driver have in common, whichever driver it is. */
import { LRUCache } from 'lru-cache'
import { requiredFunction } from '../base/checks.ts'
import { UnstaleError } from '../base/errors.ts'
import { noteForeignRead } from '../base/foreign-reads.ts'
import { nodeRuntime } from '../base/node-runtime.ts'
import type { Runtime, Timer } from '../base/runtime.ts'
import type { Entries, Extension, RunningLoad } from '../cache/extension.ts'
import { LocalCopies } from '../local/copies.ts'
import type { QueryCache } from './api.ts'
import { Database } from './core/database.ts'
import { Dormant } from './core/follower.ts'
import type { Enclosure, Host, Notice, Sample, Stored } from './core/host.ts'
import type { Mailbox, Message } from './core/peers.ts'
import { Statements } from './core/statements.ts'
import { installCommand, schemaOf } from './names.ts'
import type { AllSettings } from './options.ts'
import { PostOffice } from './post-office.ts'
import { type OwnConnection, PostgresServer } from './postgres/server.ts'
import { Reporter } from './report/reporter.ts'
import { findStale } from './samples.ts'
import { UncachedBlocks } from './uncached.ts'
import { LogFeed } from './with-cache/composer.ts'
import { Enclosures } from './with-cache/enclosures.ts'

const SHAPES_IN_STATS = 50
const MAX_REPORTED = 10_000
const REPEAT_REPORT_MS = 60_000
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
  /** The way to the database that the option `primary` names, which a driver fills in. */
  primary: Pick<Address, 'key' | 'connect'> | undefined
  readonly #extension: Extension | undefined
  /** Holds nothing, but has the mode and the statistics of queries. */
  readonly #collection: Entries | undefined
  readonly #postOffice: PostOffice
  readonly #enclosures: Enclosures | undefined
  #deferredSamples = 0
  #uncached: UncachedBlocks | undefined
  readonly #addresses = new Map<string, Address>()
  readonly #reported = new LRUCache<string, true>({ max: MAX_REPORTED })
  readonly #reporter = new Reporter(this.runtime, () => this.statements.stats(), this.tell.bind(this))
  readonly #samples = { sampled: 0, stale: 0 }

  constructor(extension: Extension | undefined, settings: AllSettings) {
    this.settings = settings
    this.copies = new LocalCopies(settings.maxBytes || 1)
    this.#extension = extension
    this.#postOffice = new PostOffice(this.runtime, extension)
    if (!extension) return
    this.#collection = extension.entries('(sql)')
    this.#enclosures = new Enclosures(extension)
    extension.addStats('(sql)', () => {
      const statements = this.statements.stats()
      const [hits, misses] = (['hits', 'misses'] as const).map((count) =>
        statements.reduce((sum, shape) => sum + shape[count], 0),
      )
      return {
        hits,
        nearHits: hits,
        misses,
        loads: misses,
        ...this.#samples,
        statements: statements.slice(0, SHAPES_IN_STATS),
      }
    })
    extension.beforeClose(
      async () => void (await Promise.all([...this.#addresses.values()].map(({ database }) => database.rest()))),
    )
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
      report: (file) => this.#reporter.write(file),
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
    const { sample } = this.settings
    if (this.#deferredSamples > 0) {
      this.#deferredSamples--
      return true
    }
    return this.#extension?.checksEveryHit === true || (sample > 0 && this.runtime.random() < sample)
  }

  deferSample(): void {
    this.#deferredSamples++
  }

  compare(sample: Sample): void {
    this.#samples.sampled++
    const found = findStale(sample).then((error) => {
      if (error) this.#samples.stale++
      if (error && !this.#extension?.checksEveryHit) this.tell(error)
      return error
    })
    if (this.#extension?.checksEveryHit) this.#extension.addCheck(found)
  }

  report(notice: Notice): void {
    const install = `Run "${installCommand(this.settings.prefix)}" as the tables' owner`
    const once = (what: string, ttl = 0): boolean =>
      !this.#reported.has(what) && Boolean(this.#reported.set(what, true, { ttl }))
    if (notice.kind === 'unwatched') {
      const problem = `Queries on ${notice.table} are not cached, since the triggers are missing or altered.`
      if (once(`table ${notice.table}`))
        this.tell(new UnstaleError('SQL_SETUP', problem, `${install}, or name them in the exclude option.`))
    } else if (once(notice.kind, notice.kind === 'failed' ? REPEAT_REPORT_MS : 0)) this.tell(errorOf(notice, install))
  }

  /** Hands on a fault that no caller sees. */
  tell(error: Error): void {
    const { onError } = this.settings
    if (this.#extension) this.#extension.report(error)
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

function errorOf(notice: Exclude<Notice, { kind: 'unwatched' }>, install: string): UnstaleError {
  switch (notice.kind) {
    case 'no log': {
      const cause = notice.isOutdated ? 'has the triggers of release 0.2' : 'has no triggers'
      return new UnstaleError('SQL_SETUP', `No query is cached, since the database ${cause}.`, `${install}.`)
    }
    case 'no parser': {
      const remedy = 'It needs WebAssembly, which Node.js lacks under --jitless. The cause says more.'
      return new UnstaleError(
        'SQL_SETUP',
        'No query is cached, since the SQL parser could not be loaded.',
        remedy,
        notice.error,
      )
    }
    case 'failed': {
      const remedy = 'Until it can, queries go to the database and each write waits for maxLag.'
      return new UnstaleError(
        'FEED_FAILED',
        `The query cache cannot read its log: ${notice.error.message}.`,
        remedy,
        notice.error,
      )
    }
    case 'untold': {
      const problem =
        'Each hit of the query cache asks PostgreSQL whether it is fresh, since other processes use the same database.'
      return new UnstaleError(
        'SQL_SETUP',
        problem,
        'Give them all one Redis to spare those checks, or set maxLag to 0 to keep them.',
      )
    }
  }
}
