import { UnstaleError } from '../base/errors.ts'
import type { Extension } from '../cache/extension.ts'
import { type CounterStore, LATER_FORMAT } from '../contract/counters.ts'

export type CallStore = <T>(operation: (store: CounterStore) => Promise<T>) => Promise<T>

/** A counter's way to the store. It leaves the breaker alone, since a fault of one shard says nothing about entries. */
export function storeCaller(extension: Extension, owner: string): CallStore {
  extension.requirePart('CounterStore', `The ${owner}`)
  const explain = (error: UnstaleError): never => {
    if (!error.message.includes(LATER_FORMAT)) throw error
    const problem = `Increments of ${owner} were ${LATER_FORMAT} of unstale, and are left as they are.`
    throw new UnstaleError('LATER_FORMAT', problem, 'Use this counter from that release.')
  }
  return (operation) => extension.counters(operation).catch(explain)
}
