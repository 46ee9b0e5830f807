/** Takes one connection's calls in their order, and decides how each is run. */
import Denque from 'denque'
import { UnstaleError } from '../../base/errors.ts'
import { loadModule } from '../analysis/parser.ts'
import { type Effects, OPAQUE } from '../analysis/statement.ts'
import type { Statement } from '../statements.ts'
import { type Call, PlainCall } from './call.ts'
import { spoil } from './callers.ts'
import type { Connection } from './connection.ts'
import { type Read, Reads, readIn } from './reads.ts'
import type { StoredResult } from './results.ts'
import { Writes } from './writes.ts'

const UNPARSED: Effects = { kind: 'unparsed', changesSession: true }
const HARMLESS: Effects = { kind: 'inert' }

let hasParser = false

async function loadParser(): Promise<void> {
  await loadModule().catch((cause) => {
    const remedy = 'It needs WebAssembly, which Node.js lacks under --jitless. The cause says more.'
    throw new UnstaleError('SQL_SETUP', 'The SQL parser could not be loaded.', remedy, cause)
  })
  hasParser = true
}

export class Dispatcher {
  readonly connection: Connection
  readonly reads: Reads
  readonly #writes: Writes
  readonly #queue = new Denque<Call>()
  readonly #onDrained: () => void
  #isPassing = false
  isBusy = false

  constructor(connection: Connection, onDrained: () => void) {
    this.connection = connection
    this.reads = new Reads(connection)
    this.#writes = new Writes(connection)
    this.#onDrained = onDrained
    // While the connection is being made. A failure shows at the first query.
    if (!hasParser) loadParser().catch(() => {})
  }

  /** Of the application's own making. */
  get isInTransaction(): boolean {
    return this.#writes.isInTransaction
  }

  /** Nothing is under way or open, so that the next call would run at once and by itself. */
  get isAtRest(): boolean {
    return !this.isBusy && !this.isInTransaction && !this.connection.wire.isLost
  }

  /**
   * Says whether pg may be given a call that no load waits for just as it is, which costs nothing. Later calls then
   * wait for it to end.
   */
  passesThrough(config: unknown): boolean {
    const { wire, client, shared } = this.connection
    if (!this.isAtRest || !wire.isReady || client.pipeline) return false
    const read = readIn(config, shared.statements)
    // A likely hit is spared the search for its plan.
    const reason = read && !read.shape.isWorthTrying && this.reads.reasonToPass(read)
    if (!read || !reason) return false
    read.shape.pass(reason)
    this.#isPassing = true
    return true
  }

  /** To be called when pg has nothing left to do. */
  noteDrained(): void {
    const hasPassed = this.#isPassing
    this.#isPassing = false
    if (hasPassed && !this.isBusy) this.#onDrained()
  }

  add(call: Call): void {
    this.#queue.push(call)
    if (!this.isBusy) void this.#work()
  }

  async #work(): Promise<void> {
    this.isBusy = true
    if (this.#isPassing) await this.connection.wire.idle()
    for (let call = this.#queue.shift(); call; call = this.#queue.shift()) {
      let failure: Error | undefined
      try {
        if (!call.isAnswered) await this.#run(call)
      } catch (error) {
        failure = error as Error
      }
      // The caller may release the connection as it gets its answer, and a pool looks at whether it is at rest.
      const isLast = this.#queue.isEmpty()
      if (isLast) this.isBusy = false
      call.answer(failure)
      if (isLast) break
    }
    if (!this.isBusy && !this.#isPassing) this.#onDrained()
  }

  async #run(call: Call): Promise<void> {
    if (!hasParser) await loadParser()
    const statement = this.#statementOf(call)
    const read = statement?.shape && (statement as Read)
    if (read && call instanceof PlainCall && !this.isInTransaction && !this.connection.wire.isLost) {
      if (call.caller.loads.length === 0) {
        const { session, shared } = this.connection
        const key = session && read.shape.isWorthTrying && this.reads.keyFor(call, read, session)
        const near = key && shared.results.findNear(key)
        if (near) return this.reads.serve(call, read, near as StoredResult)
        const reason = this.reads.reasonToPass(read)
        if (reason) return this.reads.pass(call, read, reason)
        read.shape.noteTried()
      }
      const effects = read.effects.kind === 'read' ? await this.reads.run(call, read) : read.effects
      return effects && this.#write(call, effects)
    }
    if (statement?.effects.kind !== 'read') return this.#write(call, statement?.effects ?? UNPARSED)
    // Without a shape it gets no plan, so nothing rules out a write.
    if (!read) return this.#write(call, OPAQUE)

    spoil(call.caller)
    read.shape.pass(this.isInTransaction ? 'it ran in a transaction' : 'it ran as a cursor or stream')
    if (read.shape.isHarmless) return this.#writes.run(call, HARMLESS)
    if (this.isInTransaction) return this.#writes.run(call, OPAQUE)
    // A cursor must be submitted at once, as its caller may close it right away. So it cannot be wrapped.
    await this.connection.wire.send(call)
    if (await this.reads.mayHaveWritten(read)) await this.connection.database?.catchUp()
  }

  #write(call: Call, effects: Effects): Promise<void> {
    if (effects.mayWrite || effects.kind === 'unparsed' || (effects.kind === 'inert' && !effects.changesSession)) {
      spoil(call.caller)
    }
    return this.#writes.run(call, effects)
  }

  #statementOf({ query }: Call): Statement | undefined {
    const { client, shared } = this.connection
    const name = (query as { name?: string }).name
    const text = query.text ?? query.cursor?.text ?? (name && client.connection.parsedStatements[name])
    return typeof text === 'string' ? shared.statements.get(text) : undefined
  }
}
