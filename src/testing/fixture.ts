import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import type { EntryChange, Fill, LeaseRequest, LeaseResult } from '../contract/entries.ts'
import { type Layout, partitionOf } from '../contract/layout.ts'
import type { Position } from '../contract/near.ts'
import type { Store, WholeSession } from '../contract/store.ts'
import type { AnnounceReply, GuardChange, LogPage, Version } from '../contract/tags.ts'

export type Cases = Record<string, (fixture: Fixture) => Promise<void>>

export const LONG_MS = 60_000
/** A store may round its times, and its clock may drift from ours. */
const CLOCK_SLACK_MS = 20

/** A name of the length that the contract gives nonces, guards, writers and holders. */
export const named = (name: string): string => name.padEnd(12, '_')

export const endOf = ({ epoch, end }: LogPage): Position => ({ epoch, at: end })

export async function eventually(condition: () => unknown): Promise<void> {
  for (let attempt = 0; !(await condition()); attempt++) {
    assert.ok(attempt < 3_000, `Never came true: ${condition}`)
    await sleep(10)
  }
}

/**
 * Waits for the end of something that began after `since`, and fails if that came before `lengthMs` had passed. A slow
 * machine only sees the end later, so this holds at any speed.
 */
export async function assertLasts(lengthMs: number, since: number, isLive: () => Promise<boolean>): Promise<void> {
  await eventually(async () => !(await isLive()))
  const lastedMs = performance.now() - since
  assert.ok(lastedMs >= lengthMs - CLOCK_SLACK_MS, `Expected it to last ${lengthMs} ms, but it ended in ${lastedMs}`)
}

/** Short ways to make the contract's calls on one key. */
export class Fixture {
  readonly session: WholeSession
  readonly key = 'rows#é'
  readonly counterKey: string
  readonly #store: Store
  readonly #prefix: string
  readonly #sessions: WholeSession[] = []
  #nonces = 0

  constructor(store: Store, prefix: string) {
    this.#store = store
    this.#prefix = prefix
    this.counterKey = `${prefix}:counts#é`
    this.session = this.#open()
  }

  get layout(): Layout {
    return this.session.layout() as Layout
  }

  async open(): Promise<WholeSession> {
    const session = this.#open()
    await session.prepare()
    return session
  }

  partitionOf(tag: string): number {
    return partitionOf(this.layout, tag)
  }

  async pin(tag: string, keepMs = LONG_MS): Promise<Version> {
    return (await this.session.pin(this.partitionOf(tag), [{ tag, keepMs }], undefined)).versions[0]
  }

  async version(tag: string): Promise<Version> {
    return (await this.session.read([], [tag])).versions[0]
  }

  announce(change: GuardChange): Promise<AnnounceReply> {
    return this.session.announce(this.partitionOf(change.key), [change], named('writer'))
  }

  #open(): WholeSession {
    const session = this.#store.open(this.#prefix, assert.ifError) as WholeSession
    this.#sessions.push(session)
    return session
  }

  close(): void {
    for (const session of this.#sessions) session.close()
  }

  request(more: Partial<LeaseRequest> = {}): LeaseRequest {
    return { key: this.key, shape: 1, rejected: undefined, awaited: undefined, ...more }
  }

  async acquire(
    more: Partial<LeaseRequest> = {},
    leaseMs = LONG_MS,
    nonce = named(`n${this.#nonces++}`),
  ): Promise<LeaseResult> {
    return (await this.session.acquire([this.request(more)], [], { nonce, leaseMs })).results[0]
  }

  async lease(...args: Parameters<Fixture['acquire']>): Promise<string> {
    const result = await this.acquire(...args)
    assert.ok(result.kind === 'leased', `Expected a lease, got ${result.kind}`)
    return result.token
  }

  async fill(token: string, text: string | undefined, more: Partial<Fill> = {}): Promise<boolean> {
    const data = text === undefined ? undefined : Buffer.from(text)
    return (
      await this.session.fill([{ key: this.key, shape: 1, token, data, ttlMs: LONG_MS, handoff: false, ...more }])
    )[0]
  }

  async read(shape = 1): Promise<string | undefined> {
    return (await this.session.read([{ key: this.key, shape }], [])).results[0]?.data.toString()
  }

  async invalidate(more: Partial<EntryChange> = {}): Promise<{ held: boolean; ticket: string }> {
    const { held, tickets } = await this.session.invalidate([{ key: this.key, ...more }], named('writer'))
    return { held: held[0], ticket: tickets?.[0] ?? '' }
  }
}
