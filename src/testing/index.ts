import { randomUUID } from 'node:crypto'
import type { Store } from '../core/store.ts'
import { BOARD_CASES } from './board-cases.ts'
import { ENTRY_CASES } from './entry-cases.ts'
import { Fixture } from './fixture.ts'
import { PATTERN_CASES } from './pattern-cases.ts'

export type * from '../core/store.ts'

export interface ContractCase {
  readonly name: string
  /** Rejects if the store breaks the contract. */
  run(): Promise<void>
}

/**
 * What every store must do, as cases for any test runner. Each works under a new prefix, and may leave keys there.
 *
 *     for (const { name, run } of storeContract(() => myStore)) test(name, run)
 */
export function storeContract(getStore: () => Store | Promise<Store>): ContractCase[] {
  return Object.entries({ ...ENTRY_CASES, ...BOARD_CASES, ...PATTERN_CASES }).map(([name, check]) => ({
    name,
    async run() {
      const fixture = new Fixture(await getStore(), `contract-${randomUUID()}`)
      try {
        await check(fixture)
      } finally {
        fixture.close()
      }
    },
  }))
}
