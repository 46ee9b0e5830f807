import type { WatchedLoad } from '../base/runtime.ts'
import type { Dependencies } from '../tags/dependencies.ts'
import { NO_MARK } from './near-copies.ts'
import type { Parts } from './parts.ts'
import type { Parent, Request } from './request.ts'
import { Slots } from './slots.ts'
import { foreignRead, OTHER_CACHE, SHARED_READ } from './unstored.ts'

/** A load, as the reads that its loader makes see it. */
export class ParentLoad implements Parent {
  readonly parts: Parts
  readonly scope: string | undefined
  readonly slot = new Slots(1)
  isRunning = false
  hasRead = false
  enclosing: WatchedLoad | undefined
  dependencies!: Dependencies

  constructor(parts: Parts, scope: string | undefined) {
    this.parts = parts
    this.scope = scope
  }

  get owner(): object | undefined {
    return this.parts.owner
  }

  get prefix(): string {
    return this.parts.prefix
  }

  waiting(): (readonly Request[])[] {
    return []
  }

  /** Runs `task` as part of this load, until `end` is called. */
  run<R>(task: () => R): Promise<Awaited<R>> {
    const { loads } = this.parts.runtime
    this.isRunning = true
    this.enclosing = loads.current()
    return loads.run(this, task)
  }

  end(): void {
    this.isRunning = false
    this.enclosing = undefined
    this.parts.runtime.loads.ended()
  }

  admits({ prefix, client, fence }: Parts): boolean {
    const own = this.parts
    if (client === own.client) return true
    // That cache may have yet to apply a notice which this one has applied.
    /* @other-cache-mark */ this.dependencies.mark = NO_MARK
    if (prefix === own.prefix && client.store === own.client.store) return true
    // Two clients may well lead to one server, which only its answers can show.
    const mayBeSame = prefix === own.prefix && !client.isEmbedded && !own.client.isEmbedded
    if (!mayBeSame) /* @other-cache */ this.dependencies.doNotStore(OTHER_CACHE)
    else this.dependencies.readThrough(fence)
    return mayBeSame
  }

  inherit(source: WatchedLoad | undefined): void {
    const lender = source as ParentLoad | undefined
    if (!this.isRunning) return
    if (!lender) this.dependencies.doNotStore(SHARED_READ)
    else if (this.admits(lender.parts)) {
      this.dependencies.include(lender.dependencies)
      this.dependencies.mark = Math.min(this.dependencies.mark, /* @lender-mark */ lender.dependencies.mark)
    }
  }

  noteForeignRead(what: string): void {
    this.dependencies.doNotStore(foreignRead(what))
  }
}
