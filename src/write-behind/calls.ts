import { UnstaleError } from '../core/errors.ts'
import type { Link } from '../core/link.ts'
import { LATER_FORMAT, type StoreSession } from '../core/store.ts'

export type CallStore = <T>(operation: (store: StoreSession) => Promise<T>) => Promise<T>

/** A counter's way to the store. It leaves the breaker alone, since a fault of one shard says nothing about entries. */
export function storeCaller(link: Link, owner: string): CallStore {
  const explain = (error: UnstaleError): never => {
    if (!error.message.includes(LATER_FORMAT)) throw error
    const problem = `Increments of ${owner} were ${LATER_FORMAT} of unstale, and are left as they are.`
    throw new UnstaleError('LATER_FORMAT', problem, 'Use this counter from that release.')
  }
  return (operation) => link.attempt(operation).catch(explain)
}
