/**
 * A pool's read has no connection yet, so the one that was used last stands for the one that it would get. This is for
 * a pool that does not say when a connection comes back, so the connection counts as it is now.
 */
import type { Conversation } from './conversation.ts'
import type { Circumstances } from './decide.ts'
import type { Session } from './session.ts'

export class StandIn {
  #conversation: Conversation | undefined
  #session: Session | undefined

  /** It is given a connection that has just served the pool, or nothing if that has failed. */
  note(conversation: Conversation | undefined): void {
    this.#conversation = conversation?.isInTransaction ? undefined : conversation
    this.#session = conversation?.sessions.last
  }

  /** A caller may have taken the connection since, and a session which that has made is the caller's own. */
  circumstances(now: number): Circumstances | undefined {
    const conversation = this.#conversation
    if (!conversation || conversation.isEnding || conversation.sessions.last !== this.#session) return undefined
    const { sessions } = conversation
    const { database, last: session, catalogChanges } = sessions
    const certainty = sessions.isBeingRead ? 'doubted' : sessions.certaintyAt(now)
    return { database, session, certainty, catalogChanges, transaction: 'none', isAlone: true }
  }
}
