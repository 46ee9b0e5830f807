import { setTimeout as sleep } from 'node:timers/promises'
import type { Command } from 'commander'
import { ANSWER_MS, ASK_FOR_STATS } from '../../features/fleet.ts'
import { printJson } from '../json.ts'
import { addTargetOptions, type Target, type TargetFlags, withTarget } from '../target.ts'
import { describeError, paint, printable, printProblem } from '../terminal.ts'
import { formatFrame } from './frame.ts'
import { type FleetView, Rates } from './rates.ts'
import { liveScreen, plainScreen, type Screen } from './screen.ts'

const MIN_SECONDS = 0.5
const MAX_SECONDS = 3600
const RETRY_MS = 1_000
const STOP_SIGNALS = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const

interface Flags extends TargetFlags {
  interval: string
  once?: boolean
}

/** Yields from the second pass on, since a rate takes two reports. */
async function* views({ reports }: Target, intervalMs: number, signal: AbortSignal): AsyncGenerator<FleetView> {
  const rates = new Rates()
  const answerMs = Math.min(intervalMs, ANSWER_MS)
  for (let pass = 0; ; pass++) {
    await reports.ask(ASK_FOR_STATS)
    await sleep(answerMs, undefined, { signal })
    const view = rates.update(await reports.collect())
    if (pass === 0) continue
    yield view
    await sleep(intervalMs - answerMs, undefined, { signal })
  }
}

async function top(flags: Flags): Promise<void> {
  const seconds = Number(flags.interval.replace(/s$/, ''))
  if (!(seconds >= MIN_SECONDS && seconds <= MAX_SECONDS)) {
    throw new Error(`--interval needs a number of seconds from ${MIN_SECONDS} to ${MAX_SECONDS}.`)
  }
  const stop = new AbortController()
  const { signal } = stop
  const quit = (): void => stop.abort()
  const isLive = process.stdout.isTTY && process.env.TERM !== 'dumb' && !flags.once && !flags.json
  let screen: Screen | undefined
  let state = 'starting' as 'starting' | 'showing' | 'cut off'

  async function watch(target: Target): Promise<void> {
    const title = `${target.address}, prefix ${printable(flags.prefix)}${isLive ? ' (q quits)' : ''}`
    screen ??= openScreen(isLive, title, quit)
    for await (const view of views(target, seconds * 1_000, signal)) {
      state = 'showing'
      if (flags.json) printJson(view)
      else screen.show((size) => formatFrame(title, view, size))
      if (flags.once) return
    }
  }

  try {
    while (!signal.aborted) {
      try {
        // A server that comes back empty has no keys until somebody uses it.
        return await withTarget({ ...flags, check: state === 'starting' }, watch)
      } catch (error) {
        if (signal.aborted) return
        if (state === 'starting') throw error
        const reason = describeError(error)
        if (isLive)
          screen?.show(() => [paint('red', 'Redis is out of reach. Trying again (q quits)'), '', printable(reason)])
        else if (state === 'showing') printProblem(`${reason} Trying again.`)
        state = 'cut off'
      }
      await sleep(RETRY_MS, undefined, { signal }).catch(() => {})
    }
  } finally {
    screen?.close()
  }
}

function openScreen(isLive: boolean, title: string, quit: () => void): Screen {
  for (const name of STOP_SIGNALS) process.on(name, quit)
  // The reader has gone, as with `| head`.
  process.stdout.on('error', quit)
  return isLive ? liveScreen(() => [`Asking the processes on ${title}`], quit) : plainScreen()
}

const TOP_HELP = `
It shows the processes that are reading from Redis or hold a near lease, so one
that is idle, off or cut off is missing. Rates are those between reports, STALE
counts from each process's start, and NEAR is the number of near holders.`

export function addTopCommand(program: Command): void {
  addTargetOptions(program.command('top'))
    .description('show the hit ratio, loads, stale rate, hot ids and feed lag of the running processes')
    .option('--interval <seconds>', 'the time between frames', '1')
    .option('--once', 'print one frame and exit')
    .option('--json', 'print each frame as a line of JSON')
    .addHelpText('after', TOP_HELP)
    .action(top)
}
