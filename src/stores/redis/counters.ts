import type { AdditionReply, CounterStore } from '../../contract/counters.ts'
import { ADD_COUNTS, DROP_COUNTS, READ_COUNTS, TAKE_COUNTS } from './lua/counts.ts'
import type { Script } from './lua/script.ts'
import type { Server } from './server.ts'

export function redisCounters(server: Server, keyPrefix: string): CounterStore {
  const onKey = <R>(script: Script, key: string, args: string[]): Promise<R> =>
    server.onKey(script, keyPrefix + key, args)

  return {
    async addCounts(key, { writer, serial, answeredSerial = 0, amounts, limit }) {
      const args = [writer, `${serial}`, `${answeredSerial}`, `${limit}`]
      for (const [field, by] of amounts) args.push(field, `${by}`)
      const [outcome, keptSerial, life, ...batches] = (await onKey<unknown[]>(ADD_COUNTS, key, args)).map(String)
      return { outcome: outcome as AdditionReply['outcome'], shard: { keptSerial: Number(keptSerial), life, batches } }
    },

    async readCounts(key, field) {
      return (await onKey<unknown[][]>(READ_COUNTS, key, [field])).map(([id, ...numbers]) => {
        const [size, ageMs, amount] = numbers.map(Number)
        return { id: String(id), size, ageMs, amount }
      })
    },

    async takeCounts(key, flusher, leaseMs) {
      const take = async (cursor: string, ...batch: string[]): Promise<string[]> =>
        (await onKey<unknown[]>(TAKE_COUNTS, key, [flusher, cursor, `${leaseMs}`, ...batch])).map(String)
      let [id, size, cursor, json] = await take('0')
      const amounts = new Map<string, number>()
      while (json) {
        for (const [field, by] of JSON.parse(json)) amounts.set(field, Number(by))
        if (cursor === '0') break
        ;[, , cursor, json] = await take(cursor, id)
      }
      // A cursor means nothing to another server, so pages from either side of a failover may leave fields out.
      return id ? { id, amounts: amounts.size === Number(size) ? [...amounts] : undefined } : undefined
    },

    async dropCounts(key, batch) {
      let cursor = '0'
      do cursor = String(await onKey(DROP_COUNTS, key, [batch, cursor]))
      while (cursor !== '0')
    },
  }
}
