// One ISR application under each handler: hits a second, and stale pages under writes.
import { execFile } from 'node:child_process'
import { once } from 'node:events'
import { Agent, get } from 'node:http'
import { text } from 'node:stream/consumers'
import { setTimeout as sleep } from 'node:timers/promises'
import { promisify } from 'node:util'
import { startOrigin } from '../../test/packages/next/origin.ts'
import { createProject } from '../../test/packages/next/project.ts'
import { startRedis } from '../../test/support/redis.ts'
import { median, range, show, timeMs } from '../harness/numbers.ts'

const LANES = { peer: '@fortedigital/nextjs-cache-handler', redis: 'unstale, from Redis', memory: 'unstale' }
const PAGES = 100
const CALLERS = 16
const ROUNDS = 3
const REQUESTS = 600
const GETS = 5_000
const RACE = { pages: 5, readers: 4, writes: 60, queryMs: 20 }

const [server, origin] = await Promise.all([startRedis(), startOrigin()])
const env = { ORIGIN_URL: origin.url, REDIS_URL: server.url }
const project = createProject({ home: 'bench/next', config: { cacheMaxMemorySize: 0 }, env })
project.write('cache-handler.mjs', "export { default } from './lanes.mjs'")
const agent = new Agent({ keepAlive: true })

async function visit(url: string, id: string) {
  const [response] = await once(get(`${url}/product/${id}`, { agent }), 'response')
  const body = await text(response)
  if (response.statusCode !== 200) throw new Error(`${id} gave ${response.statusCode}.`)
  return { isHit: response.headers['x-nextjs-cache'] === 'HIT', version: Number(/value=(\d+);/.exec(body)?.[1]) }
}

async function repeat(callers: number, goesOn: (count: number) => boolean, step: (count: number) => Promise<unknown>) {
  let count = 0
  await Promise.all(
    range(callers).map(async () => {
      while (goesOn(count)) await step(count++)
    }),
  )
  return count
}

/** `cpu` is the server's, in microseconds for each request. */
async function timeRequests({ url, ask }) {
  const cpu = async (): Promise<number> => Number((await ask('/cpu')).text)
  const before = await cpu()
  const hit = async (count: number): Promise<void> => {
    if (!(await visit(url, `p${count % PAGES}`)).isHit) throw new Error('A warm page was a miss.')
  }
  const ms = await timeMs(() => repeat(CALLERS, (count) => count < REQUESTS, hit))
  return { perSecond: (REQUESTS * 1_000) / ms, cpu: ((await cpu()) - before) / REQUESTS }
}

async function timeGets(LANE: string) {
  const args = ['time-gets.mjs', `${PAGES}`, `${CALLERS}`, `${GETS}`]
  const options = { cwd: project.dir, env: { ...process.env, ...env, LANE, STORE_TIMEOUT: '20s' } }
  return JSON.parse((await promisify(execFile)(process.execPath, args, options)).stdout)
}

/** A response is stale if it is older than a write whose Server Action had answered before the request began. */
async function race(lane: string, instances) {
  const finished = new Map<string, number>()
  const idOf = (count: number): string => `${lane}${count % RACE.pages}`
  const counts = { responses: 0, 'stale hits': 0, 'stale joined renders': 0 }
  for (const page of range(RACE.pages)) origin.set(idOf(page), '0')
  origin.delay(RACE.queryMs)

  let isWriting = true
  const writer = repeat(
    1,
    (count) => count < RACE.writes,
    async (count) => {
      // Two writes close together, so that the second meets the render that the first caused.
      const id = idOf(count >> 1)
      origin.set(id, `${count + 1}`)
      await instances[count % 2].act('updateTag', id)
      finished.set(id, count + 1)
      await sleep(count % 2 ? 5 * RACE.queryMs : RACE.queryMs)
    },
  ).finally(() => {
    isWriting = false
  })
  counts.responses = await repeat(
    RACE.readers,
    () => isWriting,
    async (count) => {
      const id = idOf(count >> 1)
      const least = finished.get(id) ?? 0
      const { isHit, version } = await visit(instances[count % 2].url, id)
      if (!(version >= least)) counts[isHit ? 'stale hits' : 'stale joined renders']++
    },
  )
  return { writes: await writer, ...counts }
}

try {
  await project.build()
  const lanes = []
  for (const LANE of Object.keys(LANES)) {
    const instance = await project.start({ LANE })
    for (const page of range(PAGES)) await visit(instance.url, `p${page}`)
    await timeRequests(instance)
    lanes.push({ LANE, instance, rounds: [] })
  }
  for (const _ of range(ROUNDS)) for (const { instance, rounds } of lanes) rounds.push(await timeRequests(instance))

  const table = {}
  for (const { LANE, rounds } of lanes) {
    const gets = await timeGets(LANE)
    table[LANES[LANE]] = {
      'requests/s': show(median(rounds.map(({ perSecond }) => perSecond))),
      'CPU µs/request': show(median(rounds.map(({ cpu }) => cpu))),
      'handler gets/s': show(gets.perSecond),
      'CPU µs/get': show(gets.cpu),
    }
  }
  for (const { LANE, instance } of lanes) {
    const instances = [instance, await project.start({ LANE })]
    Object.assign(table[LANES[LANE]], await race(LANE, instances))
    await Promise.all(instances.map(({ stop }) => stop()))
  }
  console.table(table)
} finally {
  agent.destroy()
  await project.remove()
  origin.stop()
  await server.stop()
}
