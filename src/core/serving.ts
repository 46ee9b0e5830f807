import type { Board } from './board.ts'
import { readBasis, valueOffset } from './entry.ts'
import type { Watch } from './near-tier.ts'
import type { Request } from './request.ts'
import type { Stored } from './store.ts'
import { hasTagsOf } from './tags.ts'
import type { Codec } from './values/index.ts'

/** One exchange with the store. */
export interface Exchange {
  readonly sentAt: number
  readonly answeredAt: number
  readonly watch: Watch | undefined
}

/** Decides whether a value may go to a caller, and makes sure that no caller can change another's. */
export class Serving {
  readonly #board: Board
  readonly #codec: Codec

  constructor(board: Board, codec: Codec) {
    this.#board = board
    this.#codec = codec
  }

  /** Answers the request from a stored value, or notes the value as unusable and returns false. */
  serve(request: Request, stored: Stored, { sentAt, answeredAt, watch }: Exchange): boolean {
    const { data } = stored
    const expiresAt = sentAt + stored.ttlMs
    try {
      const basis = readBasis(data)
      if (answeredAt < expiresAt && this.#board.holds(basis, request.space.mark)) {
        const value = this.#codec.decode(data, valueOffset(basis))
        if (hasTagsOf(request, value, basis.buckets)) {
          const near = watch?.isClear(request.key) ? request.space.near : undefined
          const give = near || request.policy.frozen ? this.#codec.share(value, request.policy.frozen) : undefined
          if (give) near?.keep(request.idText, { basis, expiresAt, encodedBytes: data.length, give })
          request.resolve(give ? give() : value)
          return true
        }
      }
    } catch {
      // Damaged, or written by another release. The load that follows replaces it, or reports what is wrong.
    }
    request.rejected = stored.token
    return false
  }
}
