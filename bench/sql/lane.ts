// One application process: on plain pg, through the cache, or in a set-up to compare with.
import { Redis } from 'ioredis'
import { APPS, ownPg } from '../../test/sql/orms/apps.ts'
import { range, zipf } from '../harness/numbers.ts'
import { profiled } from '../harness/profile.ts'
import { drizzleCache } from './drizzle-cache.ts'
import { rememberingPg } from './limit.ts'

export const USERS = 1_000
const WRITE_EVERY = 100
const BY_ID = 'SELECT id, name FROM users WHERE id = $1'

export interface LaneOptions {
  /** The `limit` of a write is plain pg in a transaction, with the triggers. */
  readonly cache: 'none' | 'unstale' | 'limit' | 'drizzle' | 'triggers'
  /** A name in `APPS` or in `STATEMENTS`. */
  readonly work: string
  readonly callers: number
  readonly url: string
  readonly redisUrl: string
  readonly prefix: string
}

const STATEMENTS = {
  hit: (count) => [BY_ID, [1 + (count % 100)]],
  pass: (count) => ['SELECT id, name, now() FROM users WHERE id = $1', [1 + (count % USERS)]],
  miss: (count) => [BY_ID, [USERS + 1 + count]],
  write: (count) => ['UPDATE users SET name = $2 WHERE id = $1', [1 + (count % USERS), `${count}`]],
}

async function cachedDriver({ redisUrl, prefix, url }: LaneOptions) {
  const { createCache } = await import('../../dist/index.js')
  const { cachedPg, installTriggers } = await import('../../dist/sql/index.js')
  const { redisStore } = await import('../../dist/stores/redis/index.js')
  const cache = createCache({ store: redisStore(new Redis(redisUrl)), prefix })
  await installTriggers(cache, { connection: url })
  return cachedPg(cache, { driver: ownPg })
}

/** Two round trips, which is the least that leaves time for a guard before the commit. */
async function inTransaction(pool, [text, values]): Promise<void> {
  const client = await pool.connect()
  await client.query(`BEGIN; ${text.replace(/\$(\d)/g, (_, number) => client.escapeLiteral(`${values[number - 1]}`))}`)
  await client.query('COMMIT')
  client.release()
}

export async function serve(options: LaneOptions) {
  const { work, callers, url } = options
  const isWriteLimit = options.cache === 'limit' && work === 'write'
  const cached =
    ['unstale', 'triggers'].includes(options.cache) || isWriteLimit ? await cachedDriver(options) : undefined
  const driver = options.cache === 'unstale' ? cached : options.cache === 'limit' ? rememberingPg(ownPg) : ownPg
  const cache = options.cache === 'drizzle' ? drizzleCache(new Redis(options.redisUrl)) : undefined
  const app = work in APPS ? await APPS[work](driver, url, { cache }) : undefined
  const pool = new driver.Pool({ connectionString: url })

  const draw = zipf(USERS, 1)
  /** A name is a version. A read is stale if it is older than a write that had finished before the read began. */
  const finished = new Map<number, number>()
  const writing = new Set<number>()
  let count = 0
  let stale = 0

  async function step(): Promise<void> {
    const turn = ++count
    if (isWriteLimit) return inTransaction(pool, STATEMENTS.write(turn))
    if (!app) return pool.query(...STATEMENTS[work](turn))
    const id = 1 + draw()
    if (turn % WRITE_EVERY === 0 && !writing.has(id)) {
      writing.add(id)
      await app.rename(id, `${turn}`)
      writing.delete(id)
      finished.set(id, turn)
      return
    }
    const due = finished.get(id) ?? 0
    const [name, ...titles] = await app.user(id)
    if (titles.length !== 5) throw new Error(`User ${id} came with ${titles.length} posts.`)
    if (Number(name) < due) stale++
  }

  const tally = () => {
    const shapes = driver.stats?.() ?? []
    const sum = (name) => shapes.reduce((total, shape) => total + shape[name], 0)
    return { count, hits: sum('hits'), reads: sum('hits') + sum('misses') + sum('passes') }
  }

  async function run(ms: number) {
    const [before, startedAt] = [tally(), performance.now()]
    await Promise.all(
      range(callers).map(async () => {
        for (let steps = 1; performance.now() - startedAt < ms; steps++) {
          await step()
          // A server's requests each start in a turn of their own. In one turn, Prisma would merge their lookups.
          if (app || steps % 16 === 0) await new Promise(setImmediate)
        }
      }),
    )
    const after = tally()
    const done = after.count - before.count
    return {
      rate: (done * 1_000) / (performance.now() - startedAt),
      spared: (after.hits - before.hits) / (after.reads - before.reads),
      stale,
    }
  }

  return {
    run,
    profile: (ms: number) => profiled(`sql-${work}`, () => run(ms)),
    /** Reads every user, as an application that has been up for a while has. */
    async warm() {
      if (!app) while (count < 1_000) await step()
      if (!app || !['unstale', 'limit'].includes(options.cache)) return
      await Promise.all(
        range(callers).map(async (caller) => {
          for (let id = caller + 1; id <= USERS; id += callers)
            for (const _ of range(2)) await new Promise(setImmediate).then(() => app.user(id))
        }),
      )
    },
  }
}
