import { performance } from 'node:perf_hooks'
import { sleep } from '../../base/real-timers.ts'
import { type Command, type Connection, ignore, orError } from './clients/types.ts'
import { STAMP_BYTES } from './format.ts'
import { hasCode, infoField, isRedirection, isWithheld, refusesFlags } from './info.ts'
import { plainScript, type Script } from './lua/script.ts'
import { whoAnswersReads } from './plain-reads.ts'
import type { SentinelLease } from './sentinel.ts'
import type { Tenure } from './tenure.ts'
import { Witness } from './witness.ts'

/**
 * How long a node's word that it is the primary holds. No failover is this quick, even behind an address and a
 * connection that stay the same, yet a busy connection needs to ask only once in many commands.
 */
const CONFIRMATION_MS = 2
/** How often the clock is read and, on Cluster, the tenure: no slot leaves, rolls back and returns this quickly. */
const SAMPLE_MS = 1_000
/** How often the server is identified afresh, in case its permissions or a proxy's routing have changed. */
const REVIEW_MS = 60_000
/** The pause between reconnections doubles, since an address may lead to a replica for good. */
const FIRST_REDIAL_PAUSE_MS = 250
const LAST_REDIAL_PAUSE_MS = 8_000
/** A Cluster primary that was frozen this long may have been replaced, and answers its clients before it hears so. */
const STALL_MS = 1_000
const CATCH_UP_MS = 100
/** A command of this many arguments is worth a write of its own. */
const LARGE_COMMAND = 32
const MAX_ATTEMPTS = 4
const RESOLVED = Promise.resolve()
const INFO: Command = ['info', 'replication']
const NODES: Command = ['cluster', 'nodes']
/** Proxies send every script to the primary. */
const READ_ON_PRIMARY = plainScript("return redis.call('MGET', unpack(KEYS))")

export interface Call {
  /** Undefined for an `MGET` of the keys, which is native wherever the primary answers that. */
  readonly script: Script | undefined
  readonly keys: readonly string[]
  /** Of the keys, on Cluster. */
  slot?: number | undefined
  /** What follows the stamp. */
  readonly args?: Command | ((stamp: string) => Command)
  /** The slot is migrating to this node. */
  readonly asking?: boolean
  /** Rejects with `TRYAGAIN` at once, where a migrating slot holds only some of the keys, in place of retrying. */
  readonly failsOnTryAgain?: boolean
}

/** Replies, errors among them, that a primary gave under one stamp. */
export interface Answer {
  readonly replies: unknown[]
  readonly stamp: string
  /** The server's time when the calls were sent, erring late. */
  readonly now: number
}

/** What else has a say in whether a server's replies count. */
interface Oversight {
  readonly sentinel?: SentinelLease | undefined
  readonly tenure?: Tenure | undefined
}

interface Outgoing {
  readonly commands: Command[]
  readonly resolve: (replies: unknown[]) => void
  readonly reject: (error: unknown) => void
}

/** One server. Lets a reply count only if the server was the same primary before and after giving it. */
export class RedisNode {
  readonly connection: Connection
  readonly #sentinel: SentinelLease | undefined
  readonly #tenure: Tenure | undefined
  readonly #keyStem: string
  readonly #witness: Witness
  /** The first is the one that last worked. Some services allow `TIME` only in a script. */
  readonly #clockCommands: Command[]
  /** The one that the client had selected when the cache began. */
  #database: number | undefined
  #stamp: string | undefined
  /** Its reply shows whether the stamp still counts. */
  #check = INFO
  #identifiedAt = Number.NEGATIVE_INFINITY
  #readsAnsweredBy: 'primary' | 'replica' | 'unknown' = 'unknown'
  #refusesFlags = false
  #redialAt = 0
  #redialPauseMs = FIRST_REDIAL_PAUSE_MS
  #confirmedAt = Number.NEGATIVE_INFINITY
  #roundTripMs = 0
  #clockOffset = 0
  #sampledAt = Number.NEGATIVE_INFINITY
  #outgoing: Outgoing[] = []
  #callsSinceAnswer = 0
  /** The last call had no other beside it, and has been answered: the next is not worth holding back. */
  #isQuiet = false
  #identifying: Promise<void> | undefined
  #catchingUp: Promise<void> | undefined

  constructor(connection: Connection, { sentinel, tenure }: Oversight, keyStem: string) {
    this.connection = connection
    this.#sentinel = sentinel
    this.#tenure = tenure
    this.#keyStem = keyStem
    this.#witness = new Witness(connection, keyStem, tenure)
    this.#clockCommands = [['time'], ['eval', "return redis.call('TIME')", '1', `${keyStem}clock`]]
  }

  /** `sendsSource` has the first call carry its script, for a server that has forgotten it. */
  async run(calls: readonly Call[], sendsSource = false): Promise<Answer> {
    const asking = calls[0].asking === true
    const tenure = this.#tenure
    for (let attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
      if (this.#stamp === undefined) await this.#identify()
      const stamp = this.#stampFor(asking)
      if (stamp === undefined) continue
      if (this.#sentinel?.covers(stamp) === false) await this.#sentinel.renew(stamp)

      const sentAt = performance.now()
      const commands = calls.map((call, index) =>
        commandOf(call, this.#scriptOf(call), stamp, sendsSource && index === 0),
      )
      if (tenure && !asking && calls.some(({ slot }) => tenure.lacks(slot as number)))
        this.#sampledAt = Number.NEGATIVE_INFINITY
      const replies = await this.#gather(asking ? commands.flatMap((one) => [['asking'], one]) : commands, sentAt)
      if (this.#stampFor(asking) !== stamp) continue
      if (this.#sentinel?.covers(stamp) === false) await this.#sentinel.renew(stamp)

      const own = asking ? replies.filter((_, index) => index % 2 === 1) : replies
      const answer = { replies: own, stamp, now: sentAt + this.#clockOffset }
      return own.some((reply) => reply instanceof Error) ? this.#repeatRefused(calls, answer, sendsSource) : answer
    }
    throw new Error('The Redis primary keeps changing')
  }

  /** For a command whose reply does not matter. */
  post(command: Command): void {
    if (this.#stamp === undefined || this.#isQuiet) this.connection.send([command])[0].catch(ignore)
    else this.#gather([command], performance.now()).catch(ignore)
  }

  /** Calls made together share one write to the socket, which costs more than all else in a small call. */
  #gather(commands: Command[], sentAt: number): Promise<unknown[]> {
    const goesAlone = this.#isQuiet || (commands[0].length > LARGE_COMMAND && this.#outgoing.length === 0)
    this.#isQuiet = false
    this.#callsSinceAnswer++
    if (goesAlone) return this.#exchange(commands, sentAt)
    return new Promise((resolve, reject) => {
      if (this.#outgoing.push({ commands, resolve, reject }) === 1) void RESOLVED.then(this.#flush)
    })
  }

  readonly #flush = (): void => {
    const outgoing = this.#outgoing
    this.#outgoing = []
    if (outgoing.length === 1) {
      this.#exchange(outgoing[0].commands, performance.now()).then(outgoing[0].resolve, outgoing[0].reject)
      return
    }
    const all: Command[] = []
    for (const { commands } of outgoing) for (const command of commands) all.push(command)
    const replies = this.#exchange(all, performance.now())
    let end = 0
    for (const { commands, resolve, reject } of outgoing) {
      const from = end
      end += commands.length
      replies.then((list) => resolve(list.slice(from, from + commands.length)), reject)
    }
  }

  #scriptOf({ script }: Call): Script | undefined {
    if (!script) return this.#readsAnsweredBy === 'primary' ? undefined : READ_ON_PRIMARY
    return this.#refusesFlags ? (script.withoutFlags ?? script) : script
  }

  #stampFor(isImporting: boolean): string | undefined {
    return this.#stamp && this.#tenure ? this.#tenure.vary(this.#stamp, isImporting) : this.#stamp
  }

  /** Sends the commands, with whichever of the node's checks are due behind them. */
  async #exchange(commands: Command[], sentAt: number, isIdentifying = false): Promise<unknown[]> {
    const selected = this.connection.selected?.() ?? this.#database
    // An invalidation that went to another database would leave the old value in ours.
    if (this.#database !== undefined && selected !== this.#database)
      throw new Error(`SELECT has moved the client to database ${selected}; give the cache a client of its own`)
    const confirms =
      !isIdentifying && this.#needsConfirmation(sentAt + 2 * this.#roundTripMs) && this.connection.isReady()
    const samples = sentAt - this.#sampledAt > SAMPLE_MS
    if (confirms) commands.push(this.#check)
    if (samples) commands.push(this.#clockCommands[0])
    if (samples && this.#tenure) commands.push(NODES)
    const sent = this.connection.send(commands)
    let replies: unknown[]
    try {
      replies = sent.length === 1 ? [await sent[0]] : await Promise.all(sent)
    } catch {
      replies = await Promise.all(sent.map(orError))
    }
    this.#isQuiet = this.#callsSinceAnswer === 1 && this.#outgoing.length === 0
    this.#callsSinceAnswer = 0
    const answeredAt = performance.now()
    this.#roundTripMs = answeredAt - sentAt
    if (this.#tenure && this.#roundTripMs > STALL_MS) this.#catchingUp ??= this.#confirmAfterStall()

    if (samples && this.#tenure) this.#sampleTenure(this.#tenure, replies.pop())
    const time = samples ? replies.pop() : undefined
    if (confirms) this.#confirm(replies.pop(), sentAt)
    if (samples) this.#sampleClock(time instanceof Error ? await this.#askClockOtherwise() : time, sentAt)
    if (samples && sentAt - this.#identifiedAt > REVIEW_MS) this.#identify().catch(ignore)
    if (!confirms && !isIdentifying && this.#needsConfirmation(answeredAt)) {
      this.#confirm(await this.#ask(this.#check), answeredAt)
    }
    if (this.#catchingUp) await this.#catchingUp
    return replies
  }

  /** Never rejects: a server that fails the check loses its stamp, which voids the replies that waited. */
  async #confirmAfterStall(): Promise<void> {
    await sleep(CATCH_UP_MS)
    const sentAt = performance.now()
    try {
      this.#confirm(await this.#ask(this.#check), sentAt)
    } catch {
      this.#stamp = undefined
    }
    this.#catchingUp = undefined
  }

  #ask(command: Command): Promise<unknown> {
    return orError(this.connection.send([command])[0])
  }

  #needsConfirmation(at: number): boolean {
    return this.#stamp === undefined || at > this.#confirmedAt + CONFIRMATION_MS
  }

  #identify(): Promise<void> {
    this.#identifying ??= this.#learnStamp().finally(() => {
      this.#identifying = undefined
    })
    return this.#identifying
  }

  async #learnStamp(): Promise<void> {
    this.#sampledAt = Number.NEGATIVE_INFINITY
    this.#identifiedAt = performance.now()
    const [info] = await this.#exchange([INFO], this.#identifiedAt, true)
    const replicationId = this.#stampIn(info)
    if (!this.#tenure) this.#database ??= this.connection.selected?.() ?? (await this.connection.database())
    const { stamp, check } = replicationId
      ? { stamp: replicationId, check: INFO }
      : await this.#witness.establish().catch((error) => this.#fail(error))
    if (this.#readsAnsweredBy !== 'replica') {
      // A service that hides its replication id may hide its replicas from the probe too.
      if (!replicationId) this.#readsAnsweredBy = 'unknown'
      else if (this.#tenure || this.#sentinel) this.#readsAnsweredBy = 'primary'
      else this.#readsAnsweredBy = await whoAnswersReads(this.connection, this.#keyStem)
    }
    this.#stamp = stamp
    this.#check = check
    this.#confirmedAt = Number.NEGATIVE_INFINITY
    this.#redialPauseMs = FIRST_REDIAL_PAUSE_MS
  }

  #confirm(reply: unknown, sentAt: number): void {
    // Another server has another clock, so a change starts again from `#identify`.
    if (this.#stampIn(reply) !== this.#stamp) this.#stamp = undefined
    this.#confirmedAt = sentAt
  }

  /** Reads the reply to `INFO` or of the witness. Throws unless it is a primary's. */
  #stampIn(reply: unknown): string | undefined {
    if (reply instanceof Error) {
      return isWithheld(reply) || hasCode(reply, 'NOSCRIPT') || isRedirection(reply) ? undefined : this.#fail(reply)
    }
    const text = String(reply)
    if (text.length === STAMP_BYTES) return text
    if ((infoField(text, 'role') ?? 'master') !== 'master') {
      this.#fail(new Error('READONLY The server is a replica; the cache needs the primary'))
    }
    return infoField(text, 'master_replid')?.slice(0, STAMP_BYTES)
  }

  #fail(error: Error): never {
    if (hasCode(error, 'READONLY')) this.#leaveReplica()
    throw error
  }

  /** A demoted primary keeps its connections, while its address may lead to the new one by now. */
  #leaveReplica(): void {
    this.#stamp = undefined
    this.#witness.distrust()
    this.#sentinel?.rediscover()
    if (this.#sentinel || this.#tenure || performance.now() < this.#redialAt) return
    this.#redialAt = performance.now() + this.#redialPauseMs
    this.#redialPauseMs = Math.min(2 * this.#redialPauseMs, LAST_REDIAL_PAUSE_MS)
    this.connection.reconnect()
  }

  #sampleTenure(tenure: Tenure, reply: unknown): void {
    if (reply instanceof Error && !isWithheld(reply)) throw reply
    const hasChanged = tenure.learn(reply instanceof Error ? '' : String(reply))
    // The witness's key depends on the slots.
    if (hasChanged && this.#check !== INFO) this.#stamp = undefined
  }

  async #askClockOtherwise(): Promise<unknown> {
    const other = this.#clockCommands[1]
    const reply = await this.#ask(other)
    if (!(reply instanceof Error) && this.#clockCommands[1] === other) this.#clockCommands.reverse()
    return reply
  }

  #sampleClock(reply: unknown, sentAt: number): void {
    if (reply instanceof Error) {
      this.#stamp = undefined
      throw reply
    }
    const [seconds, micros] = (reply as Buffer[]).map(Number)
    this.#clockOffset = seconds * 1_000 + micros / 1_000 - sentAt
    this.#sampledAt = sentAt
  }

  /** Runs again the calls that the server refused before they began: for want of the script or memory, or for its flags. */
  async #repeatRefused(calls: readonly Call[], answer: Answer, sentSource: boolean): Promise<Answer> {
    const positions: number[] = []
    const again: Call[] = []
    for (const [position, call] of calls.entries()) {
      const reply = answer.replies[position]
      if (refusesFlags(reply) && call.script?.withoutFlags) {
        this.#refusesFlags = true
        again.push({ ...call, script: call.script.withoutFlags })
      } else if (hasCode(reply, 'OOM') && call.script?.whenFull) again.push({ ...call, script: call.script.whenFull })
      else if (hasCode(reply, 'NOSCRIPT') && !(sentSource && position === 0)) again.push(call)
      else continue
      positions.push(position)
    }
    if (again.length === 0) return answer
    const { replies } = await this.run(again, hasCode(answer.replies[positions[0]], 'NOSCRIPT'))
    for (const [index, position] of positions.entries()) answer.replies[position] = replies[index]
    return answer
  }
}

function commandOf({ keys, args }: Call, script: Script | undefined, stamp: string, withSource: boolean): Command {
  const command: (string | Buffer)[] = script
    ? [withSource ? 'eval' : 'evalsha', withSource ? script.source : script.sha, `${keys.length}`]
    : ['mget']
  for (const key of keys) command.push(key)
  if (script) command.push(stamp)
  if (args) for (const arg of typeof args === 'function' ? args(stamp) : args) command.push(arg)
  return command
}
