/** One miss, from before its statement is sent until its result is stored. */
import { type Found, QueryDependencies, type TimeStep } from '../analysis/dependencies.ts'
import type { Parameter } from '../analysis/keys.ts'
import { familyOf } from '../analysis/tags.ts'
import type { Planned } from './catalog.ts'
import type { Database } from './database.ts'
import type { Decision, Read } from './decide.ts'
import type { Standing } from './follower.ts'
import { type Content, type Result, Stored } from './host.ts'
import type { Span } from './server.ts'
import type { Session } from './session.ts'

/** What the heap holds for a value's place in its array, and for a string beside its characters. */
const SLOT_BYTES = 12
const STRING_BYTES = 24
const FIELD_BYTES = 150
const RESULT_BYTES = 300
const NO_RESULT: Result = { fields: [], values: [], rowCount: 0, command: '' }

export class Load {
  readonly #database: Database
  readonly #read: Read
  readonly #decision: Decision & { kind: 'load' }
  /** Undefined for a replica that may not show what the last checks showed. */
  readonly #fence: number | undefined
  readonly #isOnReplica: boolean
  readonly #beganAt: number
  /** On the server's clock, and before the statement's `now()`. */
  readonly #serverTime: number

  constructor(database: Database, read: Read, decision: Decision & { kind: 'load' }, { state }: Session, now: number) {
    const { host, follower, replicas } = database
    const { planned } = decision
    this.#database = database
    this.#read = read
    this.#decision = decision
    this.#isOnReplica = state.isReplica
    // The plan is of the primary's schema, which the replica must have reached too.
    if (state.isReplica) planned.ticket ??= follower.ticket
    this.#fence = state.isReplica
      ? /* @replica-fence */ replicas.fenceFor(state, planned.ticket as number)
      : /* @fence-now */ host.copies.fence()
    if (state.isReplica && (follower.standing as Standing).serial < (planned.ticket as number)) follower.wait(() => {})
    this.#beganAt = now
    this.#serverTime = (follower.standing as Standing).check.time
  }

  /** `result` is missing if it cannot be replayed. The caller's answer must wait for what this returns. */
  finish(result: Result | undefined, mayWait: boolean): Promise<void> | undefined {
    const { planned, key, sampled } = this.#decision
    const { load, parameters } = this.#read
    const { shape } = this.#read.statement
    const dependencies = new QueryDependencies(planned.plan, parameters as Parameter[])
    const timeSteps = dependencies.timeSteps(planned.plan.timeLines)
    if (this.#isOnReplica) load?.doNotStore()
    else if (sampled && result) this.#compare(sampled, result)
    const kept = key && !sampled && result && this.#fence !== undefined ? this.#compact(result, planned) : undefined

    // Until the probe is back it depends on whole tables, and holds for no other time.
    const store = (found?: Found, spans?: readonly Span[]): string[] => {
      const tags = dependencies.tags(found)
      const times = timeSteps.map((step, line) => spanOf(step, spans?.[line]))
      if (kept && times.every((span) => span !== null)) {
        const { result, bytes } = kept
        const { columns } = planned.plan
        this.#put(key as string, { result, bytes, tags, columns, spans: times.length > 0 ? times : undefined, shape })
      }
      return tags
    }
    // Keys that were found before are only as fresh as the last check, which a load of the cache may have begun after.
    const known = kept && !load && dependencies.steps.length > 0 ? this.#foundBefore() : undefined
    const tags = store(known)
    const steps = known ? [] : dependencies.steps
    const dated = timeSteps.map((step) => ({
      ...step,
      time: step.line.parameter ? step.time : this.#serverTime - step.line.offsetMs,
    }))
    const hasQuestions = steps.length > 0 || (kept && dated.some(({ time }) => time !== undefined))
    const probing = hasQuestions && (kept || load) ? this.#database.probes.run({ steps, timeSteps: dated }) : undefined
    const probed = probing?.then((answer) => {
      const narrowed = answer ? store(known ?? answer.found, answer.spans) : tags
      if (answer && kept && steps.length > 0) this.#storeFound(answer.found, narrowed)
      return narrowed
    })
    if (load && probed && mayWait)
      return probed.then((narrowed) => inherit(this.#database, this.#read, planned, narrowed))
    inherit(this.#database, this.#read, planned, tags)
    return undefined
  }

  #storeFound(found: Found, allTags: readonly string[]): void {
    const { planned, key } = this.#decision
    const columns = planned.plan.joinColumns
    const tags = allTags.filter((tag) => columns.has(familyOf(tag)))
    this.#put(`keys of ${key}`, { result: NO_RESULT, bytes: bytesOf(found.flat()), tags, columns, found })
  }

  #foundBefore(): Found | undefined {
    return this.#database.host.copies.get(`keys of ${this.#decision.key}`, this.#beganAt)?.found
  }

  #put(key: string, copy: Content): void {
    const { name, host } = this.#database
    const dependencies = [name, ...copy.tags.map((tag) => name + tag)]
    const expiresAt = this.#beganAt + host.settings.ttlMs
    host.copies.put(key, new Stored(copy, dependencies, expiresAt), /* @query-fence */ this.#fence as number)
  }

  #compact(result: Result, planned: Planned): Pick<Content, 'result' | 'bytes'> {
    const { fields, values } = result
    const isShared =
      planned.fields?.length === fields.length &&
      fields.every((field, index) => isAlike(field, planned.fields?.[index]))
    if (!isShared) planned.fields = fields
    return {
      result: { ...result, fields: planned.fields as object[] },
      bytes: bytesOf(values) + (isShared ? 0 : FIELD_BYTES * fields.length),
    }
  }

  #compare(sampled: Stored, loaded: Result): void {
    const { host, follower } = this.#database
    const key = this.#decision.key as string
    async function confirm(): Promise<boolean> {
      const stands = (await follower.check()) && host.copies.get(key, host.runtime.now())?.result === sampled.result
      if (stands) host.copies.delete(key)
      return stands
    }
    host.compare({ shape: this.#read.statement.shape, copy: sampled.result, loaded, confirm })
  }
}

export function bytesOf(values: Result['values']): number {
  let bytes = RESULT_BYTES + SLOT_BYTES * values.length
  // V8 shares the strings of one character, and takes two bytes for each unless all are ASCII.
  for (const value of values)
    if (value !== null && value.length > 1)
      bytes += STRING_BYTES + value.length * (Buffer.byteLength(value) > value.length ? 2 : 1)
  return bytes
}

/** Passes a result's dependencies on to the load that is being made from it. */
export function inherit(
  { composer }: Database,
  { load }: Read,
  { plan, watches }: Planned,
  tags: readonly string[],
): void {
  if (!load) return
  if (composer && plan.timeLines.every(({ parameter }) => parameter)) composer.depend(load, tags, watches)
  else load.doNotStore()
}

/** Null if the result holds for no time that can be named. A parameter that only the server can read is in the key. */
function spanOf({ line, time }: TimeStep, found: Span | undefined): Span {
  if (!line.parameter) return found ? [Number.NEGATIVE_INFINITY, found[1]] : null
  if (time === undefined) return [Number.NEGATIVE_INFINITY, Number.POSITIVE_INFINITY]
  return found && found[0] < time && time < found[1] ? found : [time - 0.5, time + 0.5]
}

function isAlike(one: object, other: object | undefined): boolean {
  for (const name in one) if (Reflect.get(one, name) !== Reflect.get(other as object, name)) return false
  return true
}
