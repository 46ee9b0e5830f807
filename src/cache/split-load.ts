import { ignore } from '../base/waits.ts'
import { encodeEntry, fenceEntry } from '../read/encoded-entry.ts'
import { takeOrigin } from '../read/origin.ts'
import { ParentLoad } from '../read/parent-load.ts'
import { replaceValue } from '../read/replace.ts'
import { Request } from '../read/request.ts'
import { Dependencies } from '../tags/dependencies.ts'
import { checkTag } from '../tags/names.ts'
import { type Core, mayStore } from './core.ts'
import type { SplitLoad } from './extension.ts'

/** A load without a lease. In its place the entry depends on its own id, like an entry that had read it. */
export async function beginSplitLoad(core: Core, lookup: Request): Promise<SplitLoad> {
  const { parts } = core
  const { client, fence, watermarks, runtime } = parts
  const { state, key } = lookup
  const taken =
    mayStore(core, state) && !lookup.isPrivate ? /* @take-split-origin */ await takeOrigin(parts, lookup) : undefined
  const shard = client.shardOfEntry(key)
  // A guard that lapsed during the load would leave no trace.
  const records =
    taken && shard.isUp ? await client.call(shard, (store) => store.inspect(key)).catch(ignore) : undefined
  const isClear =
    records?.every(({ kind }) => /* @split-guard */ kind !== 'guard') &&
    runtime.now() <= watermarks.coveredUntil(state.feeds)
  const dependencies = taken?.[1] ?? new Dependencies(client, fence, true)
  if (isClear) /* @split-key */ dependencies.add(key)
  else dependencies.doNotStore()
  state.stats.misses++
  state.stats.loads++
  state.hasTags = true

  return {
    run(task) {
      const load = Object.assign(new ParentLoad(parts, lookup.scope), { dependencies })
      return /* @split-inherits */ load.run(/* @split-task */ task).finally(() => load.end())
    },
    async fill(value, { ttlMs, tags }) {
      const policy = {
        ...lookup.policy,
        ttlMs,
        notFoundTtlMs: ttlMs,
        tags: () => /* @split-tags */ tags.map(checkTag),
        frozen: false,
      }
      const request = new Request(
        state,
        policy,
        lookup.id,
        lookup.idText,
        lookup.caller as NonNullable<Request['caller']>,
        0,
      )
      const origin = /* @split-origin */ taken?.[0] ?? { startedAt: runtime.now(), generation: 0 }
      const entry = encodeEntry(parts, request, value, dependencies, origin)
      state.stats.timeLoad(runtime.now() - origin.startedAt)
      if (!entry.data || !mayStore(core, state) || lookup.isPrivate) return false
      const [outcome, [generation]] = await Promise.all([
        fenceEntry(parts, state, entry),
        fence.generations([state.generation(client.partitionOf(key))]),
      ])
      const isCleared = generation > 0 && generation !== origin.generation
      if (outcome === 'overtaken' || isCleared) state.stats.refusedFills++
      const leftMs = origin.startedAt + entry.keptMs - runtime.now()
      if (outcome !== 'fenced' || generation !== origin.generation || leftMs <= 0 || client.isBehindOn(key))
        return false
      return replaceValue(client, lookup, entry.data, leftMs).catch(() => false)
    },
  }
}
