import { setImmediate as nextTurn } from 'node:timers/promises'
import type { Value } from '../harness/values.ts'
import { type Library, type LibraryOptions, NEAR_ENTRIES } from './library.ts'

/** A perfect cache that costs nothing: local values, checked against versions in shared memory. */
export async function open({
  load,
  loadMany,
  versions = new Int32Array(NEAR_ENTRIES),
}: LibraryOptions): Promise<Library & { guards: Int32Array }> {
  const kept = new Map<number, { version: number; value: Promise<Value> }>()
  /** By id, the writes under way. Nothing is kept that was loaded meanwhile. */
  const guards = new Int32Array(NEAR_ENTRIES)
  let batch: { ids: Set<number>; values: Promise<Map<number, Value>> } | undefined

  async function loadAll(gathered: Set<number>): Promise<Map<number, Value>> {
    await nextTurn()
    batch = undefined
    const ids = [...gathered]
    return ids.length === 1 ? new Map([[ids[0], await load(ids[0])]]) : loadMany(ids)
  }

  async function loadInBatch(id: number): Promise<Value> {
    const ids = (batch?.ids ?? new Set()).add(id)
    batch ??= { ids, values: loadAll(ids) }
    return (await batch.values).get(id)
  }

  return {
    guards,
    get(id) {
      const version = Atomics.load(versions, id)
      const entry = kept.get(id)
      if (entry?.version === version) return entry.value
      const value = loadMany ? loadInBatch(id) : load(id)
      if (guards[id] === 0) kept.set(id, { version, value })
      return value
    },
    invalidate: async (id) => Atomics.add(versions, id, 1),
  }
}
