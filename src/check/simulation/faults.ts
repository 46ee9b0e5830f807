import { GUARD_MS } from '../../contract/tags.ts'
import { RENEW_GUARDS_EVERY_MS } from '../../write/guards.ts'
import type { Judge } from '../judge.ts'
import type { Fault, Plan } from '../scenario.ts'
import type { Clock, Exchange, Remote, SimulatedProcess } from './process.ts'
import { EVERYTHING, type SimulatedServer } from './server.ts'
import { keyName } from './store-calls.ts'

/** A request that its sender no longer waits for. */
export interface Stray {
  readonly process: SimulatedProcess
  readonly remote: Remote
  readonly id: string
}

/** What faults act on. */
export interface Victims {
  readonly plan: Plan
  readonly clock: Clock
  readonly server: SimulatedServer
  readonly judge: Judge
  readonly processes: readonly SimulatedProcess[]
  readonly strays: Stray[]
  isCalling(process: SimulatedProcess): boolean
  /** Gives the caller an error in place of its reply. */
  cutOff(process: SimulatedProcess, exchange: Exchange): void
}

export interface PossibleFault {
  readonly kind: Fault
  readonly lane: string
  readonly text: string
  inject(): void
}

function faultsOfExchange({ strays, cutOff }: Victims, process: SimulatedProcess, exchange: Exchange): PossibleFault[] {
  const { reply, remote, serial } = exchange
  if (remote.target === 'database') return []
  const lane = process.name
  const fail = (): void => cutOff(process, exchange)
  const stray = (): void => void strays.push({ process, remote, id: `${lane} ${serial}` })
  const giveUp = (): void => {
    stray()
    fail()
  }
  if (!reply) return [{ kind: 'late-request', lane, text: `gives up on its ${remote.name}`, inject: giveUp }]
  return [
    { kind: 'lost-reply', lane, text: `loses the reply to its ${remote.name}`, inject: fail },
    { kind: 'duplicate', lane, text: `sends its ${remote.name} twice`, inject: stray },
  ]
}

function faultsOfProcess(victims: Victims, process: SimulatedProcess): PossibleFault[] {
  if (process.isDead) return []
  const { name: lane, inbox } = process
  const faults = process.exchanges.flatMap((exchange) => faultsOfExchange(victims, process, exchange))
  const kill = (): void => {
    process.isDead = true
  }
  const deafen = (): void => {
    process.isDeaf = true
    inbox.length = 0
  }
  if (inbox.length > 0) {
    faults.push({ kind: 'lost-message', lane, text: 'misses a message', inject: () => inbox.shift() })
    faults.push({ kind: 'lost-subscription', lane, text: 'stops getting messages', inject: deafen })
  }
  if (process.isSubscribed || victims.isCalling(process))
    faults.push({ kind: 'death', lane, text: 'dies', inject: kill })
  return faults
}

/** The faults of the scenario's kinds that could happen now. */
export function possibleFaults(victims: Victims): PossibleFault[] {
  const { plan, clock, server, judge, processes } = victims
  const loss = (kind: Fault, what: string): PossibleFault => ({
    kind,
    lane: 'server',
    text: `loses ${keyName(what)}`,
    inject() {
      server.lose(what)
      judge.guardsMayBeLost()
    },
  })
  const pause = (ms: number): PossibleFault => ({
    kind: 'pause',
    lane: 'clock',
    text: `everything stands still for ${ms} ms`,
    inject() {
      clock.now += ms
      // With several faults, pauses and lost renewals add up.
      if (ms * plan.faults >= GUARD_MS - RENEW_GUARDS_EVERY_MS) judge.guardsMayBeLost()
    },
  })
  const evictable = server.evictable()
  return [
    ...processes.flatMap((process) => faultsOfProcess(victims, process)),
    ...evictable.map((what) => loss('eviction', what)),
    ...(evictable.length > 0 ? [loss('flush', EVERYTHING)] : []),
    ...plan.pausesMs.map(pause),
  ].filter(({ kind }) => plan.faultKinds.has(kind))
}
