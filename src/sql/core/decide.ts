/** The one place that says whether a read is served, loaded or passed through. It sends nothing and waits for nothing. */
import type { RunningLoad } from '../../cache/extension.ts'
import { namesTheTime, type Parameter } from '../analysis/keys.ts'
import type { Plan } from '../analysis/plan.ts'
import { parser } from '../analysis/statement.ts'
import { timeOf } from '../analysis/times.ts'
import type { Planned } from './catalog.ts'
import type { Database } from './database.ts'
import type { Standing } from './follower.ts'
import type { Stored } from './host.ts'
import { NoLog } from './server.ts'
import type { Session } from './session.ts'
import type { Shape, Statement } from './statements.ts'

/** A parameter that is compared with timestamps is in the key only this coarsely. */
const TIME_BUCKET_MS = 600_000

const REPLICA = 'its connection is to a replica, whose primary is not named'
const NO_CHECK = 'the log cannot be read'
const NO_SESSION = "its connection's settings were not known"
const SELDOM_HIT = 'it has seldom been a hit'

/** `written`: a statement has written since the session was read, and may have run triggers. */
export type Certainty = 'exact' | 'written' | 'doubted'

export interface Read {
  readonly statement: Statement & { readonly shape: Shape }
  /** As they are sent. Undefined if the driver will refuse them. */
  readonly parameters: readonly Parameter[] | undefined
  /** Why the driver can neither record nor replay its result. */
  readonly obstacle: string | undefined
  /** What else of the call decides how its result looks. */
  readonly format: string
  readonly isUncached: boolean
  /** The load of the cache that is being made from it. */
  readonly load: RunningLoad | undefined
  /** The first check that is sent after it has begun to wait for one. */
  ticket: number | undefined
}

/** What is known of the connection that a read would run on. */
export interface Circumstances {
  readonly database: Database
  /** As it was last read, with what its transaction has set. */
  readonly session: Session | undefined
  readonly certainty: Certainty
  readonly catalogChanges: number
  /** No other call is under way on it. */
  readonly isAlone: boolean
  /** `reading` is a transaction that has made only reads that were understood. */
  readonly transaction: 'none' | 'reading' | 'other'
}

export type Need = 'start' | 'session' | 'plan' | 'check'

export type Decision =
  | { readonly kind: 'serve'; readonly planned: Planned; readonly stored: Stored }
  /** Without a key its result is not stored, but its caller's load needs its tags. */
  | {
      readonly kind: 'load'
      readonly planned: Planned
      readonly key: string | undefined
      readonly sampled?: Stored
      readonly reason?: string
    }
  /** Without `isHarmless` or a plan it is not understood, and may do anything that a SELECT can. */
  | { readonly kind: 'pass'; readonly reason: string; readonly planned?: Planned; readonly isHarmless?: boolean }
  /** `otherwise` is for a caller that cannot wait, or has waited in vain. */
  | { readonly kind: 'wait'; readonly need: Need; readonly otherwise: Decision }

const pass = (reason: string, planned?: Planned): Decision =>
  planned ? { kind: 'pass', reason, planned } : { kind: 'pass', reason }
const wait = (need: Need, otherwise: Decision): Decision => ({ kind: 'wait', need, otherwise })

export function decide(read: Read, circumstances: Circumstances, now: number): Decision {
  const { database, session, certainty, isAlone } = circumstances
  const { follower, catalog, host } = database
  const { standing, fault } = follower
  const { statement } = read
  if (database.findPrimary && !session && fault) return wait('session', pass(NO_SESSION))
  if (fault instanceof NoLog) return pass(fault.kind === 'replica' ? REPLICA : 'the triggers are not installed')
  if (!standing || !parser.isLoaded) return wait('start', pass(fault ? NO_CHECK : 'the cache is starting'))
  if (!session) return wait('session', pass(NO_SESSION))

  const isUncached = read.isUncached || statement.isUncached
  const barrier = isUncached ? 'it is marked as uncached' : (read.obstacle ?? host.obstacle)
  const isWanted = !barrier && statement.shape.isWorthStoring
  // A statement that an outdated plan took for harmless may have changed the session.
  const isKnown = certainty !== 'doubted' && circumstances.catalogChanges === catalog.changes
  // Some ORMs put their values in the text, and parsing each would take longer than the query.
  if (!statement.lastPlan && !isWanted && !read.load && isKnown && catalog.isHarmless(statement.shape, session)) {
    return { kind: 'pass', reason: barrier ?? SELDOM_HIT, isHarmless: true }
  }
  if (statement.effects.kind !== 'read') return pass('it is not a single SELECT that only reads')
  const planned = catalog.known(statement, session)
  if (planned?.plan.mayWrite) return pass(planned.plan.refusal as string, planned)
  if (!isKnown) return wait('session', pass(NO_SESSION))
  if (!planned) return wait('plan', pass('the catalog had not been read'))
  const { plan } = planned
  const refusal = plan.refusal ?? untraceableOf(read, plan, circumstances, standing)
  if (refusal) return pass(refusal, planned)
  const { parameters } = read
  if (!parameters) return pass('its parameters cannot be sent', planned)
  const settings = session.settingsFor(plan)
  if (settings === undefined || (certainty === 'written' && (plan.isPersonal || catalog.mayChangeSessions))) {
    return wait('session', pass(NO_SESSION, planned))
  }
  // Calls that are ahead of it on the connection may change its session, and what it sees.
  if (!isAlone) return pass('it was queued behind another statement', planned)
  const unstored = (reason: string): Decision =>
    read.load ? { kind: 'load', planned, key: undefined, reason } : pass(reason, planned)
  if (barrier) return unstored(barrier)

  const times = plan.timeLines.length > 0 ? timesOf(plan, parameters, standing, now) : undefined
  const key = keyOf(database.name + planned.id + settings + read.format, parameters, plan, times)
  const stored = host.copies.get(key, now)
  if (
    !stored ||
    (times && !stored.spans?.every(([below, above], line) => (times[line] ?? 0) > below && (times[line] ?? 0) < above))
  ) {
    return isWanted && /* @no-fault */ !fault ? { kind: 'load', planned, key } : unstored(fault ? NO_CHECK : SELDOM_HIT)
  }

  // A load takes a query's tags as of its own start, so the copy must be at least that fresh.
  const isTrusted =
    /* @loader-needs-check */ !read.load && database.openStreams === 0 && follower.isTrusted(standing, now)
  if (/* @untrusted-read */ !isTrusted && standing.serial < (read.ticket ?? Infinity))
    return wait('check', /* @failed-check */ unstored('a check of the log failed or was slow'))
  return host.takesSample()
    ? { kind: 'load', planned, key, sampled: stored }
    : /* @serve */ { kind: 'serve', planned, stored }
}

/** Why the same rows may give it another result than they give another caller. */
function untraceableOf(
  { parameters }: Read,
  plan: Plan,
  circumstances: Circumstances,
  { check }: Standing,
): string | undefined {
  const { transaction } = circumstances
  const { state, readsCommitted } = circumstances.session as Session
  if (state.obstacle) return state.obstacle
  const isNow = plan.timeLines.some(({ parameter }) => !parameter)
  if (state.isReplica && isNow) return "it reads a replica's clock"
  if (state.isReplica && !state.wal) return REPLICA
  if (state.wal ? state.wal.lineage !== check.wal?.lineage : /* @other-server */ state.identity !== check.identity)
    return 'its server has just restarted, or is not the one that the log is on'
  if (parameters?.some(mayNameTheTime)) return 'a parameter may mean the present time'
  if (transaction === 'none') return undefined
  if (transaction === 'other') return 'its transaction has done more than read'
  if (isNow) return 'it reads the time at which its transaction began'
  return readsCommitted ? undefined : 'its transaction is not READ COMMITTED'
}

const mayNameTheTime = (value: Parameter): boolean => typeof value === 'string' && namesTheTime(value)

/** The time on each line, or nothing for a parameter that only the server can read. The present errs late. */
function timesOf(
  { timeLines }: Plan,
  parameters: readonly Parameter[],
  { check, sentAt }: Standing,
  now: number,
): (number | undefined)[] {
  return timeLines.map(({ parameter, hasZone, offsetMs }) =>
    parameter ? timeOf(parameters[parameter - 1], hasZone) : check.time + (now - sentAt) + 1 - offsetMs,
  )
}

function keyOf(
  start: string,
  parameters: readonly Parameter[],
  plan: Plan,
  times: readonly (number | undefined)[] | undefined,
): string {
  let key = start
  for (let index = 0; index < parameters.length; index++) {
    const value = parameters[index]
    const time = times?.[plan.timeLines.findIndex(({ parameter }) => parameter === index + 1)]
    if (time !== undefined) key += `,t${Math.floor(time / TIME_BUCKET_MS)}`
    else if (typeof value === 'string') key += `,${value.length}:${value}`
    else key += value ? `,x${value.toString('hex')}` : ','
  }
  return key
}
