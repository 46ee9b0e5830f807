import { randomUUID } from 'node:crypto'
import type { Store } from '../contract/store.ts'
import { ENTRY_CASES } from './entry-cases.ts'
import { Fixture } from './fixture.ts'
import { NEAR_CASES } from './near-cases.ts'
import { PATTERN_CASES } from './pattern-cases.ts'
import { TAG_CASES } from './tag-cases.ts'

export type {
  Addition,
  AdditionReply,
  CounterStore,
  PendingBatch,
  ShardHistory,
  TakenBatch,
} from '../contract/counters.ts'
export type {
  EntryChange,
  EntryRecord,
  EntryRef,
  EntryStore,
  Fill,
  InvalidateReply,
  Lease,
  LeaseRequest,
  LeaseResult,
  LeaseTerms,
  Offer,
  Reply,
  Stored,
} from '../contract/entries.ts'
export type { Layout } from '../contract/layout.ts'
export type { Acknowledgement, Holding, Listener, NearBus, Notice, Position, Receipt } from '../contract/near.ts'
export type { ReportStore, Store, StoreSession } from '../contract/store.ts'
export type {
  Advance,
  AnnounceReply,
  GuardChange,
  Journal,
  LogPage,
  Pin,
  PinReply,
  TagStore,
  Version,
  WatermarkReply,
} from '../contract/tags.ts'
export { checkEveryHit } from './check-every-hit.ts'

/** One test of `storeContract`. */
export interface ContractCase {
  readonly name: string
  /** Rejects if the store breaks the contract. */
  run(): Promise<void>
}

/**
 * What every store must do, as cases for any test runner. Each works under a new prefix, and may leave keys there.
 * @example for (const { name, run } of storeContract(() => myStore)) test(name, run)
 */
export function storeContract(getStore: () => Store | Promise<Store>): ContractCase[] {
  return Object.entries({ ...ENTRY_CASES, ...TAG_CASES, ...NEAR_CASES, ...PATTERN_CASES }).map(([name, check]) => ({
    name,
    async run() {
      const fixture = new Fixture(await getStore(), `contract-${randomUUID()}`)
      try {
        await fixture.session.prepare()
        await check(fixture)
      } finally {
        fixture.close()
      }
    },
  }))
}
