// One application process: on a plain driver, through the cache, or in a set-up to compare with.
import { Redis } from 'ioredis'
import postgres from 'postgres'
import { APPS, ownPg } from '../../test/packages/orms/apps.ts'
import { range, zipf } from '../harness/numbers.ts'
import { profiled } from '../harness/profile.ts'
import { byHand, onBareSocket, optimized } from './ceilings.ts'
import { drizzleCache } from './drizzle-cache.ts'
import { rememberingPg } from './limit.ts'
import { READS, STATEMENTS, USERS, WRITES } from './work.ts'

type Ceiling = 'optimized' | 'bare socket' | 'by hand' | 'exact by hand'

export interface LaneOptions {
  /** `exact` has `maxLag: 0`, `no Redis` has no cache, and `triggers` is the plain driver on a database that has them. */
  readonly cache: 'plain' | 'default' | 'exact' | 'no Redis' | 'triggers' | 'limit' | 'drizzle' | Ceiling
  /** `mix`, or a name in `APPS` or in `STATEMENTS`. */
  readonly work: string
  readonly isPostgresJs: boolean
  readonly callers: number
  readonly writeEvery: number
  readonly seed: number
  readonly url: string
  readonly redisUrl: string
  readonly prefix: string
}

/** Gives postgres.js the shape of pg. Its statements are prepared, as those of its tagged templates are. */
function asPg(driver) {
  function Pool({ connectionString }) {
    const sql = driver(connectionString)
    this.query = (text, values) => sql.unsafe(text, values, { prepare: true }).then((rows) => ({ rows }))
  }
  return { Pool, stats: driver.stats }
}

async function driverOf({ cache: kind, redisUrl, prefix, url, isPostgresJs }: LaneOptions) {
  if (kind === 'plain' || kind === 'drizzle') return isPostgresJs ? asPg(postgres) : ownPg
  if (kind === 'limit') return rememberingPg(ownPg)
  if (kind === 'optimized') return asPg(optimized)
  if (kind === 'bare socket') return asPg(onBareSocket)
  const { createCache } = await import('../../dist/index.js')
  const { cachedPg, installTriggers } = await import('../../dist/sql/index.js')
  const { redisStore } = await import('../../dist/stores/redis/index.js')
  await installTriggers({ connection: url, prefix })
  if (kind === 'no Redis') return cachedPg({ driver: ownPg, prefix, onError() {} })
  const cache = createCache({ store: redisStore(new Redis(redisUrl)), prefix })
  const options = kind === 'exact' ? { maxLag: 0 } : {}
  if (kind === 'default' || kind === 'exact') {
    if (!isPostgresJs) return cachedPg(cache, { driver: ownPg, ...options })
    return asPg((await import('../../dist/sql/postgres-js/index.js')).cachedPostgres(cache, options))
  }
  // The triggers go dormant unless some process follows the log.
  const follower = new (cachedPg(cache, { driver: ownPg }).Pool)({ connectionString: url })
  setInterval(() => follower.query('SELECT 1'), 1_000)
  if (kind === 'triggers') return isPostgresJs ? asPg(postgres) : ownPg
  return asPg(() => byHand(url, prefix, kind === 'exact by hand'))
}

export async function serve(options: LaneOptions) {
  const { work, callers, url, writeEvery, seed } = options
  const driver = await driverOf(options)
  const cache = options.cache === 'drizzle' ? drizzleCache(new Redis(options.redisUrl)) : undefined
  const app = work in APPS ? await APPS[work](driver, url, { cache }) : undefined
  const pool = new driver.Pool({ connectionString: url })

  const draw = zipf(USERS, 1, seed)
  /** A read is stale if its version is older than a write that had finished before the read began. */
  const finished = new Map<number, number>()
  const writing = new Set<number>()
  let count = 0
  let stale = 0

  async function mixStep(turn: number, id: number): Promise<void> {
    const due = finished.get(id) ?? 0
    const isWrite = turn % writeEvery === 0
    const statement = isWrite ? WRITES[(turn / writeEvery) % WRITES.length] : READS[turn % READS.length]
    const [{ version } = {}] = (await pool.query(...statement(id, turn))).rows
    if (version < due) stale++
    if (isWrite && version > (finished.get(id) ?? 0)) finished.set(id, version)
  }

  /** A name is a version. */
  async function appStep(turn: number, id: number): Promise<void> {
    if (turn % writeEvery === 0 && !writing.has(id)) {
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

  function step(): Promise<unknown> {
    if (work in STATEMENTS) return pool.query(...STATEMENTS[work](++count))
    return (app ? appStep : mixStep)(++count, 1 + draw())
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
    const rate = ((after.count - before.count) * 1_000) / (performance.now() - startedAt)
    return { rate, hits: after.hits - before.hits, reads: after.reads - before.reads, stale }
  }

  return {
    run,
    profile: (ms: number) => profiled(`sql-${work}`, () => run(ms)),
    /** Makes every read, as an application that has been up for a while has. */
    async warm() {
      await run(1_000)
      if (work in STATEMENTS || !(driver.stats || /limit|by hand/.test(options.cache))) return
      const reads = app ? [(id) => app.user(id)] : READS.map((read) => (id) => pool.query(...read(id)))
      await Promise.all(
        range(8).map(async (caller) => {
          for (let id = caller + 1; id <= USERS; id += 8)
            for (const read of [...reads, ...reads]) await new Promise(setImmediate).then(() => read(id))
        }),
      )
    },
  }
}
