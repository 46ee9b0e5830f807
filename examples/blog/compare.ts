// Sends the same requests to the blog with and without the cache, each on a private PostgreSQL.
import { once } from 'node:events'
import { Agent, request } from 'node:http'
import { json } from 'node:stream/consumers'
import { parseArgs } from 'node:util'
import pidusage from 'pidusage'
import { range, zipf } from '../../bench/harness/numbers.ts'
import { startDatabase, startInstance } from './instance.ts'

const { values: flags } = parseArgs({ options: { requests: { type: 'string', default: '20000' } } })
const REQUESTS = Number(flags.requests)
const CALLERS = 8
const WRITE_EVERY = 50
const [AUTHORS, POSTS] = [20, 100]

interface Figures {
  readonly cpuMs: number
  readonly perSecond: number
  readonly stale: number
}

/** Each write gives an author a name with a higher number. A read is stale if it shows a lower one than had been written. */
async function drive(url: string): Promise<Pick<Figures, 'perSecond' | 'stale'>> {
  const agent = new Agent({ keepAlive: true })
  const send = (path: string, body?: object): Promise<unknown> =>
    new Promise((resolve, reject) => {
      const options = { agent, ...(body && { method: 'PATCH', headers: { 'content-type': 'application/json' } }) }
      request(url + path, options, (response) =>
        response.statusCode === 200
          ? resolve(json(response))
          : reject(new Error(`${path} gave ${response.statusCode}.`)),
      )
        .on('error', reject)
        .end(body && JSON.stringify(body))
    })
  const draw = zipf(POSTS, 1, 1)
  const written = new Map<number, number>()
  let writing: Promise<unknown> = Promise.resolve()
  let [sent, stale] = [0, 0]

  async function visit(turn: number): Promise<void> {
    const post = draw() + 1
    const author = 1 + (post % AUTHORS)
    if (turn % WRITE_EVERY === 0) {
      // One at a time, so that the numbers commit in their order.
      writing = writing.then(() => send(`/authors/${author}`, { name: `Edit ${turn}` }))
      await writing
      written.set(author, turn)
      return
    }
    const due = written.get(author) ?? 0
    const page = (await send(turn % 4 ? `/posts/${post}` : `/authors/${author}`)) as {
      name: string
      author?: { name: string }
    }
    const [, edit = 0] = /^Edit (\d+)/.exec((page.author ?? page).name) ?? []
    if (Number(edit) < due) stale++
  }

  const startedAt = performance.now()
  await Promise.all(
    range(CALLERS).map(async () => {
      while (sent < REQUESTS) await visit(++sent)
    }),
  )
  agent.destroy()
  return { perSecond: (1000 * REQUESTS) / (performance.now() - startedAt), stale }
}

async function measure(cache: 'off' | 'on'): Promise<Figures> {
  const postgres = await startDatabase()
  const { url, child } = await startInstance({ DATABASE_URL: postgres.url, CACHE: cache })
  const figures = await drive(url)
  const backends = await postgres.query(
    "SELECT pid FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()",
  )
  const usages: { ctime: number }[] = Object.values(await pidusage(backends.map(({ pid }) => pid)))
  child.disconnect()
  await once(child, 'exit')
  await postgres.stop()
  return { ...figures, cpuMs: usages.reduce((sum, { ctime }) => sum + ctime, 0) }
}

const whole = (value: number): string => Math.round(value).toLocaleString('en')

console.log(`A blog on Drizzle and a private PostgreSQL: ${whole(REQUESTS)} requests from ${CALLERS} callers, with and without the cache.
One request in ${WRITE_EVERY} renames an author. The cache starts empty, and its own statements are counted.\n`)
const lanes = [await measure('off'), await measure('on')]
const row = (title: string, cells: string[]): void =>
  console.log(title.padEnd(28) + cells.map((cell) => cell.padStart(12)).join(''))
row('', ['Plain pg', 'unstale'])
for (const [title, key] of [
  ["PostgreSQL's CPU, ms", 'cpuMs'],
  ['Requests a second', 'perSecond'],
  ['Stale reads', 'stale'],
] as const)
  row(
    title,
    lanes.map((lane) => whole(lane[key])),
  )
console.log()
if (lanes.some(({ stale }) => stale > 0)) process.exitCode = 1
