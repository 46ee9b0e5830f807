/** What one process's databases have in common, and what they may ask of the cache that the process was given. */
import type { Runtime } from '../../base/runtime.ts'
import type { RunningLoad } from '../../cache/extension.ts'
import { Copy, type LocalCopies } from '../../local/copies.ts'
import type { Found } from '../analysis/dependencies.ts'
import type { Rules } from '../analysis/findings.ts'
import type { Watch } from './catalog.ts'
import type { Mailbox, Message } from './peers.ts'
import type { Position, Span } from './server.ts'
import type { Shape } from './statements.ts'

export const MAX_RESULT_CHARACTERS = 1_000_000

/** A result as the server sent it, so that each caller's own parsers apply. */
export interface Result {
  /** In the driver's own form. */
  readonly fields: readonly object[]
  /** Row after row. */
  readonly values: readonly (string | null)[]
  readonly rowCount: number
  /** The command's tag, such as `SELECT 2`. */
  readonly command: string
}

export class Stored extends Copy {
  readonly result: Result
  readonly tags: readonly string[]
  /** For each family, the bits of the columns that it has read. */
  readonly columns: ReadonlyMap<string, number> | undefined
  /** For each of its plan's time lines, the times between which it holds. */
  readonly spans: readonly NonNullable<Span>[] | undefined
  readonly shape: Shape | undefined
  /** In place of a result: the keys that a statement's joins lead to. Most writes to its rows leave those as they are. */
  readonly found: Found | undefined

  constructor(content: Content, dependencies: readonly string[], expiresAt: number) {
    super(dependencies, expiresAt, content.bytes)
    this.result = content.result
    this.tags = content.tags
    this.columns = content.columns
    this.spans = content.spans
    this.shape = content.shape
    this.found = content.found
  }
}

export type Content = Pick<Stored, 'result' | 'bytes' | 'tags'> &
  Partial<Pick<Stored, 'columns' | 'spans' | 'shape' | 'found'>>

export interface Settings extends Rules {
  readonly ttlMs: number
  /** `maxLag`, or `LONGEST_LAG_MS` if that is less. */
  readonly lagMs: number
}

/** Ties entries of the cache to the queries that their loaders made. */
export interface Composer {
  /** `tags` are those of the log. */
  depend(load: RunningLoad, tags: readonly string[], watches: readonly Watch[]): void
  /** What a load's first query should wait for. */
  prepare(): Promise<unknown> | undefined
  noteCheck(position: Position | undefined, hasChanges: boolean): void
  close(): void
}

/** A comparison of a copy with what the database has just answered. */
export interface Sample {
  readonly shape: Shape
  readonly copy: Result
  readonly loaded: Result
  /** Resolves with whether the copy still stood after a later check, and then drops it. */
  confirm(): Promise<boolean>
}

/** The application's own invalidations from while one transaction was open. */
export interface Enclosure {
  /** The transaction has written, and its commit is about to be sent. */
  guard(): void
  /** Invalidates them again if it may have committed a write. Unless it `isLast`, more may follow. */
  end(hasWritten: boolean, isLast: boolean): Promise<void> | undefined
}

export interface Host {
  readonly runtime: Runtime
  readonly settings: Settings
  readonly copies: LocalCopies<Stored>
  /** Why nothing may be served now. */
  readonly obstacle: string | undefined
  /** A name for a registration, to which messages can be addressed. */
  newName(): string
  /** Whether this hit is to be compared with the database. */
  takesSample(): boolean
  /** For a hit that was drawn where there is no connection to compare it on. The next hit is taken in its place. */
  deferSample(): void
  compare(sample: Sample): void
  /** Called regularly while a database is in use. */
  onBeat?(): void
  /** Undefined if there is no way to other processes. */
  openMailbox(receive: (message: Message) => void): Mailbox | undefined
  enclose(): Enclosure | undefined
  report(warning: Warning): void
}

/** What a user should hear of. */
export type Warning =
  | { readonly kind: 'no log'; readonly isOutdated: boolean }
  | { readonly kind: 'unwatched'; readonly table: string }
  | { readonly kind: 'failed' | 'no parser'; readonly error: Error }
  /** Hits have needed checks for a while, because of other processes. */
  | { readonly kind: 'untold' }
