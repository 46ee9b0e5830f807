/** Carries out the decisions about a read that need no connection of the application's. */
import { within } from '../../base/waits.ts'
import { READS_NO_TABLE } from '../analysis/plan.ts'
import { type Effects, INERT, OPAQUE, parser, READ, SETTING } from '../analysis/statement.ts'
import { words } from '../analysis/tree.ts'
import type { ReadCall } from './call.ts'
import { UNPLANNED } from './commits.ts'
import type { Database } from './database.ts'
import type { Circumstances, Decision, Need } from './decide.ts'
import { PATIENCE_MS } from './follower.ts'
import { inherit } from './load.ts'

/** A caller waits for the cache for at most this share of its own timeout. */
const SHARE_OF_TIMEOUT = 0.1

/** Words that are followed by a bracket and write nothing. */
const READING_WORDS =
  words(`all and any array as avg between by case cast coalesce count current_database current_schema
  current_schemas current_setting distinct else exists filter from generate_series in join json_agg json_build_array
  json_build_object jsonb_agg jsonb_build_object lateral limit lower max min not now offset on or over row row_number
  row_to_json select sum then to_json to_jsonb union upper using values version when where`)

/** Only a view or an operator could hide a write in a SELECT for which this is false. */
function showsWrite(text: string): boolean {
  const calls = Array.from(text.matchAll(/(?<![\w$"])([\w$"]+|[\u0080-\uffff]|\*\/)\s*\(/g), ([, name]) =>
    name.toLowerCase(),
  )
  return /\b(insert|update|delete|merge|into)\b/i.test(text) || calls.some((name) => !READING_WORDS.has(name))
}

export function serve(
  database: Database,
  call: ReadCall,
  { planned, stored }: Decision & { kind: 'serve' },
  now: number,
): void {
  database.hits++
  database.follower.checkAhead(now)
  call.statement.shape.hit()
  inherit(database, call, planned, stored.tags)
  call.serve(stored.result)
}

/** Counts a read that goes to the database as it is, and says what it may do there. */
export function notePass(
  database: Database,
  call: ReadCall,
  { reason, planned, isHarmless }: Decision & { kind: 'pass' },
): Effects {
  const { statement } = call
  const plan = planned?.plan
  statement.shape.pass(reason)
  database.noteUncached()
  // Pools test their connections with SELECT 1.
  if (call.load && (reason !== READS_NO_TABLE || call.parameters?.length)) call.load.doNotStore()
  if (plan) return plan.mayWrite ? OPAQUE : plan.changesSession ? SETTING : plan.locks ? INERT : READ
  if (isHarmless) return READ
  const { effects, text } = statement
  if (effects.kind !== 'read' && effects !== OPAQUE) return effects
  return showsWrite(text) ? OPAQUE : UNPLANNED
}

/** Starts what a read needs, and calls `resume` once, with whether that has come. */
export function obtain(
  need: Exclude<Need, 'session'>,
  { database, session }: Circumstances,
  call: ReadCall,
  resume: (hasCome: boolean) => void,
): void {
  const { follower, catalog, host } = database
  const patienceMs = patienceOf(call)
  if (need === 'check') /* @read-ticket */ call.ticket ??= follower.ticket
  // Checks have a deadline of their own, which spares each hit a timer.
  if (need === 'check' && patienceMs === PATIENCE_MS) {
    follower.wait(resume)
    return
  }
  const work = host.runtime.detached(async () => {
    if (need === 'plan') return catalog.fetch(call.statement, session as NonNullable<typeof session>).then(() => true)
    return (await follower.check()) && parser.load().then(() => true)
  })
  host.runtime.detached(() => within(host.runtime, patienceMs, work, undefined, true).then(resume, () => resume(false)))
}

export const patienceOf = ({ timeoutMs }: ReadCall): number =>
  Math.min(PATIENCE_MS, (timeoutMs ?? Infinity) * SHARE_OF_TIMEOUT)
