/**
 * Spares the readers of a hot id from each doing what one can do for all. Neither way bears on freshness: whoever gets a
 * value began before the read that found it was sent.
 */
import type { Runtime, Timer } from '../base/runtime.ts'
import { Deadlines } from '../transport/deadlines.ts'
import type { Request } from './request.ts'

/** The miss that a crowd waits for may be a slow load which a write has overtaken. */
const MAX_WAIT_MS = 10

interface Crowd {
  readonly followers: Request[]
  deadline: Timer | undefined
  readonly disperse: () => void
}

/** A plain read that is still waiting, and that no load depends on. */
export const isOrdinary = ({ purpose, isPrivate, caller }: Request): boolean =>
  purpose === 'read' && !isPrivate && caller !== undefined && caller.parent === undefined

/** While several readers are missing an id, later ones wait for that to end, and only then read. */
export class Crowds {
  readonly #runtime: Runtime
  readonly #deadlines: Deadlines
  readonly #release: (followers: readonly Request[]) => void
  readonly #byName = new Map<string, Crowd>()

  constructor(runtime: Runtime, release: (followers: readonly Request[]) => void) {
    this.#runtime = runtime
    this.#deadlines = new Deadlines(runtime, MAX_WAIT_MS, true)
    this.#release = release
  }

  /** The requests are about to ask for the lease of one id. */
  form(requests: readonly Request[]): void {
    // A load whose own callers have all given up is aborted, whoever follows them.
    const leader = requests.length > 1 && requests.find((request) => isOrdinary(request) && !request.mayAbort)
    if (!leader || this.#byName.has(leader.name)) return
    const { name } = leader
    const disperse = (): void => {
      leader.onSettled = undefined
      this.#byName.delete(name)
      crowd.deadline?.cancel()
      // They were there while that lease stood, so they may take what it hands over.
      for (const follower of crowd.followers) follower.awaited = leader.awaited
      if (crowd.followers.length > 0) this.#release(crowd.followers)
    }
    const crowd: Crowd = { followers: [], deadline: undefined, disperse }
    leader.onSettled = disperse
    this.#byName.set(name, crowd)
  }

  takeFollowers(name: string): Request[] {
    return this.#byName.get(name)?.followers.splice(0) ?? []
  }

  /** Says whether the request is now waiting. None does so twice. */
  join(request: Request): boolean {
    const crowd = this.#byName.size > 0 ? this.#byName.get(request.name) : undefined
    if (!crowd || request.hasFollowed || request.missedAt !== undefined || !isOrdinary(request)) return false
    request.hasFollowed = true
    crowd.followers.push(request)
    crowd.deadline ??= this.#deadlines.add(this.#runtime.now(), crowd.disperse)
    return true
  }
}

/** Leaves one of the requests that ask the same thing, with the others as its `twins`. */
export function foldTwins(requests: Request[]): Request[] {
  if (requests.length === 1) return requests
  const firsts = new Map<string, Request>()
  return requests.filter((request) => {
    const first = firsts.get(request.idText)
    if (!first) firsts.set(request.idText, request)
    if (!first || !areTwins(first, request)) return true
    first.twins ??= []
    first.twins.push(request)
    return false
  })
}

export const isAnswered = ({ isSettled, twins }: Request): boolean => isSettled && !twins

/** Those of a request and its twins that have no answer yet. */
export function unanswered(request: Request): Request[] {
  const all = [request, ...(request.twins ?? [])]
  request.twins = undefined
  for (const twin of all) twin.rejected = request.rejected
  return all.filter(({ isSettled }) => !isSettled)
}

const areTwins = (a: Request, b: Request): boolean =>
  a.state === b.state && a.policy === b.policy && a.awaited === b.awaited && isOrdinary(a) && isOrdinary(b)
