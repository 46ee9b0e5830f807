import { idText } from '../core/ids.ts'
import type { Internals } from '../core/internals.ts'
import { keyPolicy } from '../core/options.ts'
import { Request } from '../core/request.ts'
import { scoped } from '../core/scopes.ts'

const NEVER_LOADS = keyPolicy(() => undefined, { ttl: 1 })

/**
 * The fresh values that `getOrLoad` has stored under these keys, with `undefined` for the rest. A loader that returns
 * nothing would not do: other callers would share that load.
 */
export async function peek(internals: Internals, keys: readonly unknown[]): Promise<unknown[]> {
  internals.checkOpen()
  const { runtime, link, board, serving } = internals.parts
  const scope = internals.scopes?.current()
  const values = keys.map((): unknown => undefined)
  const resolve = (value: unknown, index: number): void => {
    values[index] = value
  }
  const caller = { scope, lender: undefined, resolve, reject() {} }
  const requests = keys.map(
    (key, index) => new Request(internals.keys, NEVER_LOADS, key, scoped(scope, idText(key)), caller, index),
  )
  if (requests.length === 0) return values
  if (!link.readable) {
    link.probe((store) => store.read(requests))
    return values
  }
  const sentAt = runtime.now()
  try {
    board.keepTrusted(sentAt)
    const reply = await link.call((store) => store.read(requests))
    if (!board.isCurrent(reply.board, sentAt)) await board.catchUp(reply.board, sentAt)
    const exchange = { sentAt, answeredAt: runtime.now(), watch: undefined }
    for (const [index, stored] of reply.found.entries()) if (stored) serving.serve(requests[index], stored, exchange)
  } catch {
    // The link has reported it, and a store that is down holds nothing.
  }
  return values
}
