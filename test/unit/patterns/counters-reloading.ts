/** Makes a cache and a counter again and again, as a hot reload does, and then ends without closing anything. */
import { setImmediate as nextTurn } from 'node:timers/promises'
import { createCache, memoryStore } from '../../../src/index.ts'
import { defineCounter } from '../../../src/write-behind/index.ts'

let views
function reload() {
  const flush = ({ increments: [{ id, by }] }) => console.log(`flushed ${id}+${by}`)
  views = defineCounter(createCache({ store: memoryStore() }), 'views', { flush, load() {}, flushEvery: '1h' })
  return new WeakRef(flush)
}

const flushes = Array.from({ length: 20 }, reload)
const kept = () => flushes.filter((flush) => flush.deref()).length
for (let tries = 0; tries < 20 && kept() > 1; tries++) {
  await nextTurn()
  globalThis.gc()
}
console.log(`kept ${kept()} of ${flushes.length}`)
await views.increment(7, 3)
