import { LRUCache } from 'lru-cache'
import { UnstaleError } from '../base/errors.ts'
import type { Core } from '../cache/core.ts'
import type { Request } from '../read/request.ts'
import { Batcher } from '../transport/batcher.ts'
import { look } from './look.ts'

/** Hits keep coming while another process refreshes, or while the database is down. */
const PAUSE_MS = 250
const MAX_REMEMBERED = 10_000

/** Reloads entries in the background while their old values are still served. The lease picks one process. */
export function refresher({ runtime, reader, parts: { client } }: Core): (hit: Request, token: string) => void {
  const batcher = new Batcher<Request>(client, (requests) => reader.leases.acquire(requests))
  /** By key and token, when a refresh may next be tried. */
  const notBefore = new LRUCache<string, number>({ maxSize: MAX_REMEMBERED, sizeCalculation: () => 1 })

  return (hit, token) => {
    const name = token + hit.name
    if (hit.isPrivate || runtime.now() < (notBefore.get(name) ?? Number.NEGATIVE_INFINITY)) return
    notBefore.set(name, Number.POSITIVE_INFINITY)
    const ended = (): void => void notBefore.set(name, runtime.now() + PAUSE_MS)
    const failed = (cause: unknown): void => {
      ended()
      const problem = `A background refresh of ${JSON.stringify(hit.state.name)} failed.`
      client.report(new UnstaleError('REFRESH_FAILED', problem, 'A later hit tries again; check the loader.', cause))
    }
    const request = hit.again('background', ended, failed, hit.caller?.context)
    request.rejected = token
    batcher.add(request, undefined)
  }
}

/** Ends a request whose load failed. The store is asked again, since a write may have come meanwhile. */
export async function failOrServeStale(core: Core, request: Request, error: unknown): Promise<void> {
  const peeked = request.purpose === 'read' && request.state.mode === 'on' ? await look(core, request) : undefined
  if (!peeked || -peeked.leftMs >= request.policy.staleIfErrorMs) return request.reject(error)
  request.passOn()?.doNotStore()
  request.resolve(peeked.value)
}
