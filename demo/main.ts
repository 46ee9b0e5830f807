// The second half of `npm start`. It is no part of the package.
import { constants } from 'node:os'
import { inTime, PATIENCE_MS } from '../src/cli/deadline.ts'
import { newProgram, runProgram } from '../src/cli/program.ts'
import { describeError, printProblem, startProgress } from '../src/cli/terminal.ts'
import { serverUrl } from '../src/cli/urls.ts'
import { bareUpdate } from './feed.ts'
import { textbookInstance, unstaleInstance } from './instances.ts'
import { count, type DemoResult, formatReport } from './report.ts'
import { runShop, type ShopRun, type Tally, WORKLOAD } from './shop.ts'
import { Stage } from './stage.ts'

const MAX_SECONDS = 3600
const STOP_SIGNALS = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const

interface Flags {
  redis?: string
  postgres?: string
  seconds: string
  json?: boolean
}

async function compare(flags: Flags, stage: Stage, signal: AbortSignal): Promise<DemoResult> {
  const redisUrl = flags.redis === undefined ? undefined : serverUrl('redis', flags.redis)
  const postgresUrl = flags.postgres === undefined ? undefined : serverUrl('postgres', flags.postgres)
  const secondsEach = Number(flags.seconds.replace(/s$/, ''))
  if (!(secondsEach >= 0.1 && secondsEach <= MAX_SECONDS)) {
    throw new Error(`--seconds needs a number from 0.1 to ${MAX_SECONDS}.`)
  }
  const durationMs = secondsEach * 1000

  const { links, title: cacheTitle } = await stage.openCache(redisUrl)
  const { database, title: databaseTitle } = await stage.openDatabase(postgresUrl)

  async function measure(title: string, openInstance: ShopRun['openInstance']): Promise<Tally> {
    signal.throwIfAborted()
    const progress = startProgress(`Running ${title}`)
    const onProgress: ShopRun['onProgress'] = (share, tally) =>
      progress.update(share, `${count(tally.reads)} reads, ${count(tally.staleReads)} stale`)
    try {
      return await inTime(runShop({ database, openInstance, durationMs, signal, onProgress }), durationMs + PATIENCE_MS)
    } catch (error) {
      throw new Error(`The run with ${title} failed: ${describeError(error)}`)
    } finally {
      progress.end()
    }
  }

  const result = {
    cache: cacheTitle,
    database: databaseTitle,
    workload: { ...WORKLOAD, secondsEach },
    textbook: await measure('textbook cache-aside', (db, i) => textbookInstance(db, links[i].strings, stage.name)),
    unstale: await measure('unstale', (db, i) => unstaleInstance(db, links[i].store(), stage.name)),
  }
  if (!postgresUrl || signal.aborted) return result
  return { ...result, feed: await bareUpdate(stage, postgresUrl, links[0].store(), database) }
}

async function demo(flags: Flags): Promise<void> {
  const stop = new AbortController()
  for (const name of STOP_SIGNALS) {
    // Not `once`: under npm, one Ctrl-C arrives twice.
    process.on(name, () => {
      process.exitCode = 128 + constants.signals[name]
      stop.abort()
    })
  }

  const stage = new Stage()
  const problems: string[] = []
  try {
    const result = await compare(flags, stage, stop.signal)
    stop.signal.throwIfAborted()
    console.log(flags.json ? JSON.stringify(result, null, 2) : formatReport(result))
    if (result.unstale.staleReads > 0) problems.push('A stale read got through. That is a bug; please report it.')
  } catch (error) {
    problems.push(stop.signal.aborted ? 'Interrupted.' : describeError(error))
  }
  problems.push(...(await stage.close()))
  for (const problem of problems) printProblem(problem)
  if (problems.length > 0) process.exitCode ??= 1
}

const program = newProgram('npm run demo --')
  .description('run a small shop with textbook cache-aside and with unstale, and count stale reads')
  .option('--redis <url>', 'cache in this Redis, under a prefix that is removed afterwards')
  .option(
    '--postgres <url>',
    'keep the products in this PostgreSQL, in a table that is dropped afterwards, and watch it',
  )
  .option('--seconds <n>', 'how long to run each cache', '2.5')
  .option('--json', 'print the result as JSON')
  .action(demo)

await runProgram(program)
