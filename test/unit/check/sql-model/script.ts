/** Turns a script, whose steps are texts such as `get` or `wait 100`, into a scenario of the query cache. */

import type { App, Scenario, Tools } from '../../../../src/check/scenario.ts'
import type { SimulatedProcess, Stall } from '../../../../src/check/simulation/process.ts'
import { ConnectionLost, homes, type SimulatedSystem } from '../../../../src/check/simulation/system.ts'
import { DEFAULT_LAG_MS } from '../../../../src/sql/core/server.ts'
import { Application, type Setup } from './application.ts'
import { SimulatedPostgres } from './postgres.ts'

/** Each part is a list of callers, written `process: step, step`. A process that has no setup is not the application's. */
export interface Script extends Pick<Scenario, 'faults' | 'faultKinds'> {
  readonly setups: Readonly<Record<string, Setup>>
  /** One caller after another. */
  readonly before?: readonly string[]
  /** In every order. */
  readonly race: readonly string[]
  readonly after?: readonly string[]
}

interface Stage {
  readonly tools: Tools
  readonly system: SimulatedSystem
  readonly process: SimulatedProcess
  readonly postgres: SimulatedPostgres
  /** A process starts with the first step that needs it. */
  app(): Application
  writeLimitMs(): number
}

type Step = (stage: Stage, ...words: string[]) => unknown

const named = ({ system }: Stage, name: string): SimulatedProcess =>
  system.processes.find((process) => process.name === name) as SimulatedProcess

const write =
  (verb: Parameters<Application['write']>[0]): Step =>
  ({ app, writeLimitMs }, id = '1') =>
    app().write(verb, Number(id), writeLimitMs)

/** Another program's statement, in the transaction that it has begun or else by itself. */
function elsewhere({ postgres, process }: Stage, verb: 'begin' | 'update' | 'commit', id = '1'): void {
  const backend = postgres.backendOf(`${process.name} ${postgres.current.identity}`)
  if (!backend) return
  backend.isInTransaction ||= verb === 'begin'
  if (verb === 'update') postgres.update(backend, Number(id))
  if (verb === 'commit' || !backend.isInTransaction) postgres.endTransaction(backend, true)
}

const STEPS: Readonly<Record<string, Step>> = {
  get: ({ app }, id = '1') => app().get(Number(id)),
  'get-in-transaction': ({ app }, id = '1') => app().getInTransaction(Number(id)),
  'get-entry': ({ app }, id = '1') => app().getEntry(Number(id)),
  'get-from-replica': ({ app }, id = '1') => app().getFromReplica(Number(id)),
  lock: ({ app }, id = '1') => app().lock(Number(id)),
  write: write('update'),
  'write-in-transaction': write('transaction'),
  'write-by-function': write('call'),
  reconnect: ({ app }) => app().reconnect(),
  rest: ({ app }) => app().database.rest(),
  wait: ({ tools }, ms) => tools.sleep(Number(ms)),

  begin: (stage) => elsewhere(stage, 'begin'),
  update: (stage, id) => elsewhere(stage, 'update', id),
  commit: (stage) => elsewhere(stage, 'commit'),
  trim: ({ postgres }) => postgres.current.trim(),
  'go-dormant': ({ postgres }) => postgres.current.goDormant(),
  'expire-registrations': ({ postgres }) => postgres.current.expireRegistrations(),
  replay: ({ postgres: { current } }) => Object.assign(current, { replayed: current.ledger.latest }),
  'empty-log': ({ postgres }) => postgres.current.empty(),
  uninstall({ postgres: { current } }) {
    current.empty()
    current.isInstalled = false
  },
  install: ({ postgres }) => Object.assign(postgres.current, { isInstalled: true }),
  crash: ({ postgres }) => postgres.crash(),
  'cut-over': ({ postgres }) => postgres.cutOver(),
  /** Later replies overtake those that are on their way. */
  delay(stage, name, ms) {
    for (const exchange of named(stage, name).exchanges) exchange.dueAt = stage.system.clock.now + Number(ms)
  },
  /** As in `stall reader 4000 log replies`. */
  stall: (stage, name, ms, ...what) =>
    named(stage, name).stalls.set(what.join(' ') as Stall, stage.system.clock.now + Number(ms)),
}

function callersOf(lines: readonly string[]): [process: string, steps: string[]][] {
  return lines.map((line) => {
    const [process, steps] = line.split(': ')
    return [process, steps.split(', ')]
  })
}

export function scripted(name: string, { setups, before = [], race, after = [], ...faults }: Script): Scenario {
  const all = callersOf([...before, ...race, ...after])
  const longestLagMs = Math.max(DEFAULT_LAG_MS, ...Object.values(setups).map(({ lagMs }) => lagMs))

  function app(tools: Tools): App {
    const { system, process } = homes.get(tools) as NonNullable<ReturnType<typeof homes.get>>
    system.postgres ??= new SimulatedPostgres(system.clock)
    const { postgres } = system
    const hindering = new RegExp(`delay ${process.name} |stall ${process.name} \\d+ (process|log|pool)`)
    let application: Application | undefined
    const stage: Stage = {
      ...{ tools, system, process, postgres },
      app() {
        application ??= new Application(tools, process, postgres, setups[process.name])
        return application
      },
      // Only what befalls the writer itself, or its way to the database, excuses a longer wait.
      writeLimitMs: () => (hindering.test(all.join()) ? Number.POSITIVE_INFINITY : longestLagMs),
    }
    async function run(text: string): Promise<void> {
      const [verb, ...words] = text.split(' ')
      try {
        await STEPS[verb](stage, ...words)
      } catch (error) {
        if (!(error instanceof ConnectionLost)) throw error
      }
    }
    return { tasks: Object.fromEntries(all.flatMap(([, steps]) => steps.map((text) => [text, () => run(text)]))) }
  }

  const racers = callersOf(race)
  return {
    name,
    app,
    processes: Object.fromEntries(
      all.map(([process]) => [process, racers.flatMap(([own, steps]) => (own === process ? [steps] : []))]),
    ),
    before: callersOf(before).map(([process, steps]) => ({ [process]: steps })),
    after: callersOf(after).map(([process, steps]) => ({ [process]: steps })),
    pauses: [],
    ...faults,
  }
}
