import type { Parts } from '../../core/parts.ts'
import { Space } from '../../core/space.ts'
import type { EntryRef } from '../../core/store.ts'

const LEASE_MS = 1_000
const KEPT_MS = 7 * 86_400_000

/**
 * A slot does not say who has read from it, or whether it was dropped and made again. So before each acknowledgement,
 * the feed notes in the store how far it has invalidated, and for which rules. A feed that finds the slot beyond that
 * note, or no note, has missed changes. Losing the note therefore costs a clear, and nothing else.
 */
export class Bookmark {
  readonly #parts: Parts
  readonly #entry: EntryRef
  readonly #history: string
  #token: string | undefined

  constructor(parts: Parts, slot: string, history: string) {
    this.#parts = parts
    this.#entry = { key: new Space(parts, '(feeds)', undefined).entry(slot).key, shape: 0 }
    this.#history = history
  }

  /** The fingerprints of the rules that miss nothing if the stream resumes at `position`. */
  async rulesUpTo(position: bigint): Promise<string[]> {
    const [stored] = (await this.#parts.link.call((store) => store.read([this.#entry]))).found
    this.#token = stored?.token
    const [history, reached, ...fingerprints] = stored?.data.toString().split(' ') ?? []
    return history === this.#history && /^\d+$/.test(reached) && BigInt(reached) >= position ? fingerprints : []
  }

  async save(position: bigint, fingerprints: Iterable<string>): Promise<void> {
    const { link, runtime } = this.#parts
    const request = { ...this.#entry, rejected: this.#token, awaited: undefined }
    const [claim] = await link.call((store) => store.acquire([request], runtime.uniqueId(), LEASE_MS))
    if (claim.kind === 'value') this.#token = claim.stored.token
    if (claim.kind !== 'leased') return
    this.#token = claim.token
    const data = Buffer.from([this.#history, position, ...fingerprints].join(' '))
    await link.call((store) =>
      store.fill([{ ...this.#entry, token: claim.token, data, ttlMs: KEPT_MS, handoff: false }]),
    )
  }
}
