import { Dependencies } from '../tags/dependencies.ts'
import type { Origin } from './encoded-entry.ts'
import type { Parts } from './parts.ts'
import type { Request } from './request.ts'

/**
 * What a lease would have brought, for a value that is read without one: the collection's generation and a snapshot of
 * the logs. Undefined if the store cannot be reached. Never rejects.
 */
export async function takeOrigin(parts: Parts, request: Request): Promise<[Origin, Dependencies] | undefined> {
  const { client, fence, runtime } = parts
  const startedAt = runtime.now()
  if (!client.layout && !(await client.tryToPrepare())) return undefined
  const name = request.state.generation(client.partitionOf(request.key))
  const [[generation]] = await Promise.all([fence.generations([name]), client.layout?.isSharded && fence.refresh()])
  return generation ? [{ startedAt, generation }, new Dependencies(client, fence, true)] : undefined
}
