import { randomUUID } from 'node:crypto'
import { offers, type Part, requirePart } from '../contract/parts.ts'
import type { Store } from '../contract/store.ts'
import { ENTRY_CASES } from './entry-cases.ts'
import { type Cases, Fixture } from './fixture.ts'
import { NEAR_CASES } from './near-cases.ts'
import { COUNTER_CASES, JOURNAL_CASES, REPORT_CASES } from './part-cases.ts'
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
  LeaseOptions,
  LeaseRequest,
  LeaseResult,
  Offer,
  Reply,
  Stored,
} from '../contract/entries.ts'
export type { Journal, JournalStore } from '../contract/journals.ts'
export type { Layout } from '../contract/layout.ts'
export type { Acknowledgement, Holding, Listener, NearBus, Notice, Position, Receipt } from '../contract/near.ts'
export type { OptionalParts, ReportStore, Store, StoreSession } from '../contract/store.ts'
export type {
  Advance,
  AnnounceReply,
  GuardChange,
  LogPage,
  Pin,
  PinReply,
  TagStore,
  Version,
  WatermarkReply,
} from '../contract/tags.ts'
export { checkEveryHit } from './check-every-hit.ts'

const CASES: readonly (readonly [Cases, Part?])[] = [
  [ENTRY_CASES],
  [TAG_CASES],
  [NEAR_CASES, 'NearBus'],
  [JOURNAL_CASES, 'JournalStore'],
  [COUNTER_CASES, 'CounterStore'],
  [REPORT_CASES, 'ReportStore'],
]

/** One test of `storeContract`. */
export interface ContractCase {
  readonly name: string
  /** Rejects if the store breaks the contract. */
  run(): Promise<void>
}

/**
 * What every store must do, as cases for any test runner. Each works under a new prefix, and may leave keys there.
 * The cases of an optional part pass for a store that has none of its methods.
 * @example for (const { name, run } of storeContract(() => myStore)) test(name, run)
 */
export function storeContract(getStore: () => Store | Promise<Store>): ContractCase[] {
  const all = CASES.flatMap(([cases, part]) => Object.entries(cases).map(([name, check]) => ({ name, check, part })))
  return all.map(({ name, check, part }) => ({
    name,
    async run() {
      const fixture = new Fixture(await getStore(), `contract-${randomUUID()}`)
      try {
        if (part && !offers(fixture.session, part)) return
        if (part) requirePart(fixture.session, part, 'This case')
        await fixture.session.prepare()
        await check(fixture)
      } finally {
        fixture.close()
      }
    },
  }))
}
