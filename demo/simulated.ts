/** Stand-ins for the servers, which take as long to answer one cache as the other. */
import { setTimeout as sleep } from 'node:timers/promises'
import { isPlainObject } from '../src/base/kinds.ts'
import { memoryStore, type Store } from '../src/index.ts'
import type { Database } from './database.ts'
import type { Strings } from './instances.ts'

export const SIMULATED_TRIP_MS = 1

const trip = (): Promise<void> => sleep(SIMULATED_TRIP_MS)

/** The memory store wakes those who wait for a load through a promise in its reply, which no server could send. */
function asSent(reply: unknown): unknown {
  if (Array.isArray(reply)) return reply.map(asSent)
  if (reply instanceof Promise) return undefined
  if (typeof reply !== 'object' || reply === null || !isPlainObject(reply)) return reply
  return Object.fromEntries(Object.entries(reply).map(([name, value]) => [name, asSent(value)]))
}

/** Each call takes effect at once, and the promise that it returns settles a trip later. */
function faraway<T extends object>(server: T): T {
  return new Proxy(server, {
    get(_, name) {
      const member: unknown = Reflect.get(server, name)
      if (typeof member !== 'function') return member
      return (...args: unknown[]): unknown => {
        const reply: unknown = member.apply(server, args)
        return reply instanceof Promise ? reply.then(asSent).finally(trip) : reply
      }
    },
  })
}

export function simulatedCacheServer(): { readonly strings: Strings; store(): Store } {
  const memory = memoryStore()
  const texts = new Map<string, string>()
  return {
    strings: faraway<Strings>({
      get: async (key) => texts.get(key),
      set: async (key, text) => texts.set(key, text),
      delete: async (key) => texts.delete(key),
    }),
    store: () => ({ embedded: false, open: (...args) => faraway(memory.open(...args)) }),
  }
}

/** Products 0 to `count - 1` in memory. */
export function simulatedDatabase(count: number): Database {
  const rows = Array.from({ length: count }, (_, id) => ({ id, name: `Product ${id}`, cents: 1000, version: 1 }))
  return {
    async find(id) {
      await trip()
      return { ...rows[id] }
    },
    async reprice(id, cents) {
      await trip()
      rows[id].cents = cents
      return ++rows[id].version
    },
  }
}
