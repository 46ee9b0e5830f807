/**
 * Keeps the entries that were built from one database's queries as fresh as those queries.
 *
 * Such an entry has a tag for each of the log's, and names this feed. A process serves it only when it could serve a hit
 * of its own, and all that its last check showed has been invalidated in the store. So readers drain the log into tags,
 * and the store keeps how far the last of them came. Writers do nothing for it.
 */
import { within } from '../../base/waits.ts'
import { type Extension, LOCAL_FEED, type LocalFeed, type RunningLoad } from '../../cache/extension.ts'
import { type Batch, follow } from '../../feeds/follow.ts'
import { tagsOfWrite } from '../analysis/tags.ts'
import type { Watch } from '../core/catalog.ts'
import type { Database } from '../core/database.ts'
import { PATIENCE_MS, type Standing } from '../core/follower.ts'
import type { Composer } from '../core/host.ts'
import { LONGEST_LAG_MS, type Position, type Watched } from '../core/server.ts'
import { digest } from '../names.ts'

const EVERYTHING = ''
const MAX_NAMED = 20_000
const NO_CHANGES: Batch = { targets: [] }

export class LogFeed implements Composer, LocalFeed {
  readonly #extension: Extension
  readonly #database: Database
  /** Each feed's name, after the epoch, stands for a name in the catalog and its version. */
  readonly #watches = new Map<string, Watch>()
  #epoch: { readonly name: string; readonly short: string; stop(): void } | undefined
  /** The last check whose changes have all been invalidated. */
  #drained: Standing | undefined
  /** When the last of those changes had been invalidated, on the cache's clock. It holds for what is read later. */
  #drainedAt = Number.NEGATIVE_INFINITY
  /** Both as they were before that, for what was being read meanwhile. */
  #earlier: { readonly drained: Standing | undefined; readonly at: number } | undefined
  /** The serial of the last check that showed a change. It may be one that has yet to count. */
  #changedSerial = 0
  #draining: Promise<void> | undefined

  constructor(extension: Extension, database: Database) {
    this.#extension = extension
    this.#database = database
  }

  depend(load: RunningLoad, tags: readonly string[], watches: readonly Watch[]): void {
    const short = this.#epoch?.short
    if (!short || !watches.every(({ isCurrent }) => isCurrent)) {
      load.doNotStore()
      return
    }
    load.dependOnTags([EVERYTHING, ...tags].map((tag) => tagOf(short, tag)))
    for (const { name, version } of watches)
      load.dependOnFeed({
        watermark: `${LOCAL_FEED}${short} ${JSON.stringify([version, ...name])}`,
        maxLagMs: LONGEST_LAG_MS,
      })
  }

  /** What a first drain invalidates should not be a load that has just begun. */
  prepare(): Promise<unknown> | undefined {
    return this.#drained || !this.#epoch || !this.#extension.isStoreUp ? undefined : this.#drain()
  }

  noteCheck(position: Position | undefined, hasChanges: boolean): void {
    if (hasChanges) /* @changed-at */ this.#changedSerial = this.#database.follower.ticket - 1
    if (position?.epoch === this.#epoch?.name) return
    this.close()
    if (!position) return
    const short = digest(position.epoch, 12)
    this.#epoch = { name: position.epoch, short, stop: this.#extension.provideFeed(short, this) }
  }

  close(): void {
    this.#epoch?.stop()
    this.#epoch = this.#drained = this.#earlier = undefined
    this.#watches.clear()
  }

  isCurrent(name: string, readAt: number): boolean {
    const database = this.#database
    const { follower } = database
    const now = database.host.runtime.now()
    database.noteRead(now)
    follower.checkAhead(now)
    if (follower.standing !== this.#drained) this.#drainAhead()
    const earlier =
      this.#earlier && /* @read-after-earlier-drain */ readAt > this.#earlier.at ? this.#earlier.drained : undefined
    const standing = /* @read-after-drain */ readAt > this.#drainedAt ? this.#drained : earlier
    return database.openStreams === 0 && /* @drained-check */ follower.isTrusted(standing, now) && this.#holds(name)
  }

  async catchUp(names: readonly string[], isExact: boolean): Promise<boolean> {
    const { host } = this.#database
    const caughtUp = await within(host.runtime, PATIENCE_MS, this.#catchUp(names, isExact), undefined, true).catch(
      () => false,
    )
    return caughtUp && names.every((name) => this.#holds(name))
  }

  async #catchUp(names: readonly string[], isExact: boolean): Promise<boolean> {
    const { follower, catalog, host, openStreams } = this.#database
    const unknown = names.map((name) => parseFeedName(name).watched).filter((watched) => !catalog.watchOf(watched))
    if (unknown.length > 0) await catalog.watch(unknown)
    const isTrusted = !isExact && openStreams === 0 && follower.isTrusted(follower.standing, host.runtime.now())
    if (!isTrusted && !(await follower.check())) return false
    const { serial } = follower.standing as Standing
    while (this.#epoch && (this.#drained?.serial ?? 0) < serial) await this.#drain()
    return true
  }

  get #hasChanges(): boolean {
    return !this.#drained || this.#drained.serial < this.#changedSerial
  }

  #holds(name: string): boolean {
    if (this.#watches.get(name)?.isCurrent) return true
    const { watched, version } = parseFeedName(name)
    const watch = this.#database.catalog.watchOf(watched)
    // The log may have begun anew while the caller was catching up.
    if (/* @same-epoch */ !name.startsWith(`${LOCAL_FEED}${this.#epoch?.short} `)) return false
    if (!watch?.isCurrent || watch.version !== version) return false
    if (this.#watches.size >= MAX_NAMED) this.#watches.clear()
    this.#watches.set(name, watch)
    return true
  }

  #drainAhead(): void {
    if (this.#draining) return
    if (this.#hasChanges) this.#drain().catch(() => {})
    else this.#drained = this.#database.follower.standing
  }

  #drain(): Promise<void> {
    this.#draining ??= this.#extension.runtime.detached(() =>
      this.#drainOnce().finally(() => {
        this.#draining = undefined
      }),
    )
    return this.#draining
  }

  async #drainOnce(): Promise<void> {
    const epoch = this.#epoch
    const { standing } = this.#database.follower
    if (!epoch || standing?.position.epoch !== epoch.name) throw new Error('The log is not being followed.')
    const hadChanges = this.#hasChanges
    const batch = hadChanges ? await this.#changesUpTo(standing.position, epoch.short) : NO_CHANGES
    const advance = (): void => {
      if (epoch !== this.#epoch) return
      if (hadChanges) {
        this.#earlier = { drained: this.#drained, at: this.#drainedAt }
        this.#drainedAt = this.#extension.runtime.now()
      }
      this.#drained = /* @drained */ standing
    }
    await follow(this.#extension, { ...batch, advance })
  }

  /** The store keeps the position, so two processes that drain at once only repeat each other. */
  async #changesUpTo({ epoch, finished }: Position, short: string): Promise<Batch> {
    const extension = this.#extension
    const { server, catalog } = this.#database
    const note = extension.note(LOCAL_FEED + short)
    const text = await note.read()
    const since: Position | undefined = text === undefined ? undefined : JSON.parse(text)
    if (since && since.finished >= finished) return NO_CHANGES
    const { position, changes } = await server.check(since, catalog.knownAt)
    if (position?.epoch !== epoch) throw new Error('The log has begun anew.')
    const changed = changes?.flatMap(([family, keys]) => (family === null ? [] : tagsOfWrite(family, keys)))
    const tags = [...new Set(changed ?? /* @drain-everything */ [EVERYTHING])].map((tag) => tagOf(short, tag))
    return { targets: extension.tags(tags, undefined), notePosition: () => note.write(JSON.stringify(position)) }
  }
}

/** The store gets no key of a row as it is. */
const tagOf = (epoch: string, tag: string): string => `sql:${digest(epoch + tag, 16)}`

/** Reads what `depend` put after the epoch. */
function parseFeedName(name: string): { watched: Watched; version: string } {
  const [version, ...watched] = JSON.parse(name.slice(name.indexOf('[')))
  return { watched, version }
}
