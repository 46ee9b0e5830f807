import { paint } from '../src/cli/terminal.ts'
import type { FeedResult } from './feed.ts'
import type { Tally, WORKLOAD } from './shop.ts'

export interface DemoResult {
  readonly cache: string
  readonly database: string
  readonly workload: typeof WORKLOAD & { readonly secondsEach: number }
  readonly textbook: Tally
  readonly unstale: Tally
  readonly feed?: FeedResult
}

export const count = (n: number): string => Math.round(n).toLocaleString('en-US')

const perRead = (n: number, { reads }: Tally) => (reads === 0 ? 0 : n / reads)
const label = (text: string) => text.padEnd(22)
const cell = (text: string) => text.padStart(22)

function formatFeed(feed: FeedResult): string {
  if ('skipped' in feed) return `\nThe bare UPDATE was skipped. ${feed.skipped}\n`
  return `
A bare UPDATE, with no call to the cache, changed a cached price from ${feed.centsBefore} to ${feed.centsAfter}.
The change feed invalidated it: the new price was read ${feed.afterMs.toFixed(1)} ms after the commit.
`
}

export function formatReport({ cache, database, workload, textbook, unstale, feed }: DemoResult): string {
  const row = (title: string, show: (tally: Tally) => string) => label(title) + show(textbook) + show(unstale)
  const stale = (tally: Tally) => {
    const share = (perRead(tally.staleReads, tally) * 100).toFixed(1)
    return tally.staleReads === 0
      ? paint('green', cell('0'))
      : paint('red', cell(`${count(tally.staleReads)} (${share}%)`))
  }
  const { shoppers, instances, products, writeShare, maxLoadDelayMs, secondsEach } = workload
  return `
A shop with ${products} products: ${shoppers} shoppers on ${instances} instances, ${secondsEach} s for each cache.
${writeShare * 100}% of requests change a price, and a load takes up to ${maxLoadDelayMs} ms after its query.
Both caches keep values only in the shared cache, and invalidate after each commit.

Cache:    ${cache}
Database: ${database}

${paint('bold', label('') + cell('Textbook cache-aside') + cell('unstale'))}
${row('Stale reads', stale)}
${row('Requests a second', (tally) => cell(count(tally.requestsPerSecond)))}
${row('Median latency', ({ latencyMs }) => cell(`${latencyMs.p50.toFixed(1)} ms`))}
${row('  99th percentile', ({ latencyMs }) => cell(`${latencyMs.p99.toFixed(1)} ms`))}
${row('Loads per 1,000 reads', (tally) => cell(count(perRead(tally.databaseLoads, tally) * 1000)))}

A read is stale if it returns a version older than one whose write had finished
before the read began. This shop is far more contended than most real ones.
${feed ? formatFeed(feed) : ''}`
}
