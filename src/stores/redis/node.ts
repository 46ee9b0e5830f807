import { performance } from 'node:perf_hooks'
import { sleep } from '../../base/real-timers.ts'
import { ignore, oneAtATime } from '../../base/waits.ts'
import { ask, type Command, type Connection, orError, type SentinelAccess } from './clients/types.ts'
import { STAMP_BYTES } from './format.ts'
import { hasCode, infoField, isRedirection, isWithheld, refusesFlags } from './info.ts'
import { plainScript, type Script } from './lua/script.ts'
import { OwnedSlots } from './owned-slots.ts'
import { whoAnswersReads } from './plain-reads.ts'
import { establishStamp } from './script-stamp.ts'
import { SentinelLease } from './sentinel.ts'

/**
 * How long a node's word that it is the primary holds. No failover is this quick, even behind an address and a
 * connection that stay the same, yet a busy connection needs to ask only once in many commands.
 */
const CONFIRMATION_MS = 2
/** How often the clock is read and, on Cluster, the node's slots: no slot leaves, rolls back and returns this quickly. */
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
const MGET: Command = ['mget']
const ASKING: Command = ['asking']
const INFO: Command = ['info', 'replication']
const NODES: Command = ['cluster', 'nodes']
/** Proxies send every script to the primary. */
const READ_ON_PRIMARY = plainScript("return redis.call('MGET', unpack(KEYS))")

export interface Call {
  /** Undefined for an `MGET` of the keys, which is native wherever the primary answers that. */
  readonly script: Script | undefined
  readonly keys: readonly string[]
  /** What follows the stamp. */
  readonly args?: Command | ((stamp: string) => Command)
  /** Of its keys, on Cluster. */
  slot?: number
}

/** What a primary answered, and under which stamp. */
export interface Reply {
  /** An `Error` if the server refused the call. */
  readonly value: unknown
  readonly stamp: string
  /** The server's time when the call was sent, erring late. */
  readonly now: number
}

/** One server. Lets a reply count only if the server was the same primary before and after giving it. */
export class RedisNode {
  readonly connection: Connection
  readonly sentinel: SentinelLease | undefined
  readonly #slots: OwnedSlots | undefined
  readonly #keyStem: string
  /** The first is the one that last worked. Some services allow `TIME` only in a script. */
  #clockCommands: Command[]
  /** The one that the client had selected when the cache began. */
  #database: number | undefined
  #stamp: string | undefined
  /** Its reply shows whether the stamp still counts. */
  #check = INFO
  /** The reply that last confirmed the stamp. Most are the same again, and need no parsing. */
  #proof = ''
  /** The marker that the stamp last rested on, and the one that did when the server was last seen as a replica. */
  #marker: string | undefined
  #distrustedMarker: string | undefined
  #identifiedAt = Number.NEGATIVE_INFINITY
  #readsAnsweredBy: 'primary' | 'replica' | 'unknown' = 'unknown'
  #refusesFlags = false
  #redialAt = 0
  #redialPauseMs = FIRST_REDIAL_PAUSE_MS
  #confirmedAt = Number.NEGATIVE_INFINITY
  #roundTripMs = 0
  #clockOffset = 0
  #sampledAt = Number.NEGATIVE_INFINITY
  /** Calls made together share one write to the socket, which costs more than all else in a small call. */
  #batch: { readonly commands: Command[]; readonly replies: Promise<unknown[]> } | undefined
  /** The scripts whose source is in that batch. */
  readonly #loading = new Set<Script>()
  #catchingUp: Promise<void> | undefined

  constructor(connection: Connection, keyStem: string, sentinel: SentinelAccess | undefined, isInCluster: boolean) {
    this.connection = connection
    this.sentinel = sentinel && new SentinelLease(sentinel, connection, () => this.#redial())
    this.#slots = isInCluster ? new OwnedSlots() : undefined
    this.#keyStem = keyStem
    this.#clockCommands = [['time'], ['eval', "return redis.call('TIME')", '1', `${keyStem}clock`]]
  }

  /** `isImporting` says that the calls' slots are migrating to this node. */
  async run(calls: readonly Call[], isImporting = false, lacksScript = false): Promise<Reply[]> {
    for (let attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
      if (this.#stamp === undefined) await this.#identify()
      const stamp = this.#stampFor(isImporting)
      if (stamp === undefined) continue
      if (this.sentinel?.covers(stamp) === false) await this.sentinel.renew(stamp)

      const sentAt = performance.now()
      if (!isImporting && this.#slots?.lacksAny(calls)) this.#sampledAt = Number.NEGATIVE_INFINITY
      const commands = calls.map((call) => this.#commandOf(call, stamp, lacksScript))
      const values = await this.#joinBatch(commands, isImporting)
      if (this.#stampFor(isImporting) !== stamp) continue
      if (this.sentinel?.covers(stamp) === false) await this.sentinel.renew(stamp)
      const now = sentAt + this.#clockOffset
      const replies = values.map((value): Reply => ({ value, stamp, now }))
      if (!values.some((value) => value instanceof Error)) return replies
      return Promise.all(replies.map((reply, at) => this.#runIfRefused(calls[at], commands[at], reply, isImporting)))
    }
    throw new Error('The Redis primary keeps changing')
  }

  /** Never throws. */
  publish(channel: string, text: string): void {
    const command = ['publish', channel, text]
    const sent = this.#stamp === undefined ? ask(this.connection, command) : this.#joinBatch([command], false)
    sent.catch(ignore)
  }

  /** The server may refuse a script before it begins: for want of its source or of memory, or for its flags. */
  async #runIfRefused(call: Call, [name, text]: Command, reply: Reply, isImporting: boolean): Promise<Reply> {
    const { value } = reply
    const again = async (next: Call, lacksScript: boolean): Promise<Reply> =>
      (await this.run([next], isImporting, lacksScript))[0]
    if (hasCode(value, 'NOSCRIPT') && name !== 'eval') return again(call, true)
    if (hasCode(value, 'OOM') && call.script?.whenFull) return again({ ...call, script: call.script.whenFull }, false)
    if (!refusesFlags(value) || !call.script?.withoutFlags || text !== call.script.source) return reply
    this.#refusesFlags = true
    return again(call, true)
  }

  #joinBatch(own: readonly Command[], isImporting: boolean): Promise<unknown[]> {
    const commands = this.#batch?.commands ?? []
    const places = own.map((command) => (isImporting ? commands.push(ASKING, command) : commands.push(command)) - 1)
    const ownOf = (replies: unknown[]): unknown[] => places.map((at) => replies[at])
    if (!this.#batch && own[0].length > LARGE_COMMAND) return this.#exchange(commands).then(ownOf)
    this.#batch ??= { commands, replies: RESOLVED.then(() => this.#exchange(commands)) }
    return this.#batch.replies.then(ownOf)
  }

  #commandOf(call: Call, stamp: string, lacksScript: boolean): Command {
    const { keys, args } = call
    const script = this.#scriptOf(call)
    // V8 may come to put a literal's arrays in its old space, where each would keep its keys alive after the call.
    if (!script) return MGET.concat(keys)
    const withSource = lacksScript && !this.#loading.has(script)
    if (withSource) this.#loading.add(script)
    const start: Command = withSource ? ['eval', script.source] : ['evalsha', script.sha]
    return start.concat(`${keys.length}`, keys, stamp, (typeof args === 'function' ? args(stamp) : args) ?? [])
  }

  #scriptOf({ script }: Call): Script | undefined {
    if (!script) return this.#readsAnsweredBy === 'primary' ? undefined : READ_ON_PRIMARY
    return this.#refusesFlags ? (script.withoutFlags ?? script) : script
  }

  #stampFor(isImporting: boolean): string | undefined {
    return this.#stamp && this.#slots ? this.#slots.vary(this.#stamp, isImporting) : this.#stamp
  }

  /** Sends the commands, with whichever of the node's checks are due behind them. */
  async #exchange(commands: Command[], isIdentifying = false): Promise<unknown[]> {
    if (commands === this.#batch?.commands) this.#batch = undefined
    if (this.#loading.size > 0) this.#loading.clear()
    const sentAt = performance.now()
    const selected = this.connection.selected?.() ?? this.#database
    // An invalidation that went to another database would leave the old value in ours.
    if (this.#database !== undefined && selected !== this.#database)
      throw new Error(`SELECT has moved the client to database ${selected}; give the cache a client of its own`)
    const confirms =
      !isIdentifying && this.#needsConfirmation(sentAt + 2 * this.#roundTripMs) && this.connection.isReady()
    const samples = sentAt - this.#sampledAt > SAMPLE_MS
    if (confirms) commands.push(this.#check)
    if (samples) commands.push(this.#clockCommands[0])
    if (samples && this.#slots) commands.push(NODES)
    const sent = this.connection.send(commands)
    let replies: unknown[]
    try {
      replies = sent.length === 1 ? [await sent[0]] : await Promise.all(sent)
    } catch {
      replies = await Promise.all(sent.map(orError))
    }
    const answeredAt = performance.now()
    this.#roundTripMs = answeredAt - sentAt
    if (this.#slots && this.#roundTripMs > STALL_MS) this.#catchingUp ??= this.#confirmAfterStall()

    if (samples && this.#slots) this.#sampleSlots(this.#slots, replies.pop())
    const time = samples ? replies.pop() : undefined
    if (confirms) this.#confirm(replies.pop(), sentAt)
    if (samples) await this.#sampleClock(time, sentAt)
    if (samples && sentAt - this.#identifiedAt > REVIEW_MS) this.#identify().catch(ignore)
    if (!confirms && !isIdentifying && this.#needsConfirmation(answeredAt)) {
      this.#confirm(await ask(this.connection, this.#check), answeredAt)
    }
    if (this.#catchingUp) await this.#catchingUp
    return replies
  }

  /** Never rejects: a server that fails the check loses its stamp, which voids the replies that waited. */
  async #confirmAfterStall(): Promise<void> {
    await sleep(CATCH_UP_MS)
    const sentAt = performance.now()
    try {
      this.#confirm(await ask(this.connection, this.#check), sentAt)
    } catch {
      this.#stamp = undefined
    }
    this.#catchingUp = undefined
  }

  #needsConfirmation(at: number): boolean {
    return this.#stamp === undefined || at > this.#confirmedAt + CONFIRMATION_MS
  }

  readonly #identify = oneAtATime(async (): Promise<void> => {
    this.#sampledAt = Number.NEGATIVE_INFINITY
    this.#identifiedAt = performance.now()
    const [info] = await this.#exchange([INFO], true)
    const replicationId = this.#stampIn(info)
    if (!this.#slots) this.#database ??= this.connection.selected?.() ?? (await this.connection.database())
    const { stamp, check, marker } = replicationId
      ? { stamp: replicationId, check: INFO, marker: this.#marker }
      : await establishStamp(this.connection, this.#keyStem, this.#slots, this.#distrustedMarker).catch(this.#fail)
    if (this.#readsAnsweredBy !== 'replica') {
      // A service that hides its replication id may hide its replicas from the probe too.
      if (!replicationId) this.#readsAnsweredBy = 'unknown'
      else if (this.#slots || this.sentinel) this.#readsAnsweredBy = 'primary'
      else this.#readsAnsweredBy = await whoAnswersReads(this.connection, this.#keyStem)
    }
    this.#stamp = stamp
    this.#check = check
    this.#marker = marker
    this.#proof = ''
    this.#confirmedAt = Number.NEGATIVE_INFINITY
    this.#redialPauseMs = FIRST_REDIAL_PAUSE_MS
  })

  #confirm(reply: unknown, sentAt: number): void {
    const text = String(reply)
    // Another server has another clock, so a change starts again from `#identify`.
    if (text !== this.#proof && this.#stampIn(reply) !== this.#stamp) this.#stamp = undefined
    this.#proof = text
    this.#confirmedAt = sentAt
  }

  /** Reads the reply to `INFO` or of the marker script. Throws unless it is a primary's. */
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

  /** A demoted primary keeps its connections, and its scripts while it takes on another's data. */
  readonly #fail = (error: Error): never => {
    if (!hasCode(error, 'READONLY')) throw error
    this.#stamp = undefined
    this.#distrustedMarker = this.#marker
    if (!this.#slots) this.#redial()
    throw error
  }

  /** The address, or Sentinel, may lead to a new primary by now. */
  #redial(): void {
    if (performance.now() < this.#redialAt) return
    this.#redialAt = performance.now() + this.#redialPauseMs
    this.#redialPauseMs = Math.min(2 * this.#redialPauseMs, LAST_REDIAL_PAUSE_MS)
    this.connection.reconnect()
  }

  #sampleSlots(slots: OwnedSlots, reply: unknown): void {
    if (reply instanceof Error && !isWithheld(reply)) throw reply
    const hasChanged = slots.learn(reply instanceof Error ? '' : String(reply))
    // The marker's key depends on the slots.
    if (hasChanged && this.#check !== INFO) this.#stamp = undefined
  }

  async #sampleClock(firstReply: unknown, sentAt: number): Promise<void> {
    const [usual, other] = this.#clockCommands
    const reply = firstReply instanceof Error ? await ask(this.connection, other) : firstReply
    if (reply instanceof Error) {
      this.#stamp = undefined
      throw reply
    }
    if (reply !== firstReply) this.#clockCommands = [other, usual]
    const [seconds, micros] = (reply as Buffer[]).map(Number)
    this.#clockOffset = seconds * 1_000 + micros / 1_000 - sentAt
    this.#sampledAt = sentAt
  }
}
