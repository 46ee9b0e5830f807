import { badOption, checkName, checkNames, oneOf, wholeNumber } from '../base/checks.ts'
import { parseDuration } from '../base/duration.ts'
import { hashText } from '../base/hash.ts'
import { allSettled } from '../base/waits.ts'
import { extensionOf } from '../cache/extension.ts'
import type { Cache } from '../contract/api.ts'
import type { PendingBatch } from '../contract/counters.ts'
import type { Counter, CounterOptions } from './api.ts'
import { storeCaller } from './calls.ts'
import { DirectWriter } from './direct.ts'
import { Faults } from './faults.ts'
import { checkId, checkScope, fieldOf, normalId, spellingsOf } from './fields.ts'
import { Flusher } from './flusher.ts'
import { Schedule } from './schedule.ts'
import { MAX_STEP, Shard, type ShardSetUp } from './shard.ts'
import { Sink } from './sink.ts'

export type { Backlog, Counter, CounterBatch, CounterId, CounterOptions, CounterTable } from './api.ts'
export { postgresCounter } from './postgres.ts'

/** Part of the stored format. */
const SHARDS = 4

/**
 * A counter whose increments reach the database in batches. Defining a name again replaces it.
 *
 * @example
 * const views = defineCounter(cache, 'views', postgresCounter(pool, 'views'))
 * await views.increment(42)
 */
export function defineCounter(cache: Cache, name: string, options: CounterOptions): Counter {
  const extension = extensionOf(cache)
  extension.checkOpen()
  const owner = `counter ${JSON.stringify(checkName(name, 'The name of a counter'))}`
  checkNames(options, ['load', 'flush', 'flushEvery', 'timeout', 'maxPending', 'scope'], owner)
  const timeoutMs = parseDuration(options.timeout ?? 30_000, `timeout of ${owner}`)
  const everyMs =
    options.flushEvery === false ? 0 : parseDuration(options.flushEvery ?? 1_000, `flushEvery of ${owner}`)
  const maxPending = wholeNumber(options.maxPending ?? 100_000, `maxPending of ${owner}`, 1)
  const isScoped = oneOf(options.scope, [true, false], `scope of ${owner}`)

  const call = storeCaller(extension, owner)
  const sink = new Sink(extension.runtime, owner, options, timeoutMs)
  const flusher = new Flusher(extension, call, sink, timeoutMs)
  const direct = new DirectWriter(extension, sink, maxPending)
  const faults = new Faults(extension, owner)
  const keyPrefix = extension.keyPrefix(`(counter) ${name}`)
  let isClosing = false
  const setUp: ShardSetUp = {
    extension,
    call,
    direct,
    limit: Math.ceil(maxPending / SHARDS),
    isClosing: () => isClosing || extension.isClosed,
    onStored: () => schedule.noteStored(),
    onFault: faults.report,
    onLoss: faults.reportLoss,
    onDoubt: faults.reportDoubt,
  }
  const shards = Array.from({ length: SHARDS }, (_, index) => new Shard(keyPrefix + index, setUp))
  const schedule = new Schedule(extension, keyPrefix, everyMs, {
    flush: () => flushAll(false).catch(faults.reportOfFlush),
    async drain() {
      isClosing = true
      await idle()
      for (const shard of shards) shard.stopChecking()
    },
  })

  const scopeOfCaller = (): string | undefined => (isScoped ? checkScope(extension.scope()) : undefined)
  const shardOf = (field: string): Shard => shards[(hashText(field) >>> 8) % SHARDS]
  const read = ({ key }: Shard, field = ''): Promise<PendingBatch[]> => call((store) => store.readCounts(key, field))

  async function idle(): Promise<void> {
    await Promise.all(shards.map((shard) => shard.idle()))
    await direct.idle()
  }

  function flushAll(isPatient: boolean): Promise<void> {
    return allSettled(shards.map((shard) => flusher.flush(shard.key, isPatient).then(() => shard.checkForLoss())))
  }

  return {
    name,
    increment(id, given = 1, ...rest: unknown[]) {
      // `ids.map(counter.increment)` passes each id's index, and the list.
      const by = Array.isArray(rest[0]) ? 1 : given
      try {
        if (!Number.isInteger(by) || Math.abs(by) > MAX_STEP)
          throw badOption('An increment', 'a whole number within ±2^32', by)
        const field = fieldOf(normalId(checkId(id)), scopeOfCaller())
        return shardOf(field).add(field, by)
      } catch (error) {
        return Promise.reject(error)
      }
    },
    // The store comes first: whatever has left it by then is in the database.
    async get(given) {
      const id = checkId(given)
      const scope = scopeOfCaller()
      const fields = spellingsOf(id).map((spelling) => fieldOf(spelling, scope))
      const batches = await Promise.all(fields.map((field) => read(shardOf(field), field)))
      const pending = batches.flat().filter(({ amount }) => amount)
      return sink.total(normalId(id), scope, pending)
    },
    async flush() {
      const earlierLoss = faults.lastLoss
      await idle()
      await flushAll(true)
      if (faults.lastLoss !== earlierLoss) throw faults.lastLoss
    },
    async backlog() {
      const batches = (await Promise.all(shards.map((shard) => read(shard)))).flat()
      return {
        ids: batches.reduce((sum, { size }) => sum + size, 0),
        oldestMs: Math.max(0, ...batches.map(({ ageMs }) => ageMs)),
      }
    },
  }
}
