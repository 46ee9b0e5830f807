/** What each scenario must show in some schedule, or it would pass for want of anything happening. */

const calls = (events, name) => events.filter(({ call }) => call === name)
const leaseResults = (events) =>
  calls(events, 'acquire').flatMap(({ result }) => result.results.map(({ kind }) => kind))
const pinned = (events) =>
  calls(events, 'pin').flatMap(({ args, result }) => args[1].map(({ tag }, at) => [tag, result.versions[at]]))
const isAfter = (events, isFirst, isSecond) =>
  events.some(isFirst) && events.findIndex(isFirst) < events.findLastIndex(isSecond)
const readsRow = ({ call, args }) => call === 'read' && args[0].length > 0

/** By one schedule's events at the server. The explorer's own sights come beside these. */
export const AT_THE_SERVER = {
  'guarded entry': (events) => leaseResults(events).includes('guarded'),
  'lease of another': (events) => leaseResults(events).includes('busy'),
  'value in place of a lease': (events) => leaseResults(events).includes('value'),
  'guarded tag': (events) => pinned(events).some(([, version]) => version === 0),
  'inherited id': (events) => pinned(events).some(([tag]) => tag === 'row#1'),
  'two levels': (events) => pinned(events).some(([tag]) => tag === 'page#1'),
  'logged lapse': (events) =>
    calls(events, 'pin').some(({ result }) => result.page.end > calls(events, 'announce').length),
  'lost version': (events) => events.some(({ lost }) => lost?.endsWith('#ttag')),
  'page of another log': (events) =>
    calls(events, 'pin').some(({ args, result }) => args[2] && args[2].epoch !== result.page.epoch),
  'page past the floor': (events) =>
    calls(events, 'pin').some(({ args, result: { page } }) => args[2]?.epoch === page.epoch && args[2].at < page.from),
  'trusted generation': (events) => events.some((event) => readsRow(event) && event.args[1].length === 0),
  'read before its own fill': (events) =>
    isAfter(
      events.slice(0, calls(events, 'fill').length > 0 ? events.indexOf(calls(events, 'fill')[0]) : 0),
      ({ call }) => call === 'acquire',
      readsRow,
    ),
  'holder that is awaited': (events) => events.some(({ result }) => result?.receipt?.holders.length > 0),
  'holder that is spared': (events) =>
    isAfter(
      events,
      ({ call }) => call === 'hold',
      ({ result }) => result?.receipt?.holders.length === 0,
    ),
  'late renewal': (events) => calls(events, 'hold').some(({ args }, at, all) => args[2] < all[at - 1]?.args[2]),
  'returned lease': (events) => calls(events, 'leave').length > 0,
  'late return': (events) =>
    events.some(
      ({ call, args }, at) =>
        call === 'leave' && calls(events.slice(0, at), 'hold').some((hold) => hold.args[2] > args[2]),
    ),
  'lifted guard': (events) =>
    calls(events, 'invalidate').some(({ args, result }) => args[0][0].release && result.held[0]),
  'guard that came back': (events) =>
    calls(events, 'invalidate').filter(({ args, result }) => args[0][0].guard && !result.held[0]).length > 1,
  'no lease after a write': (events) =>
    !isAfter(
      events,
      ({ call }) => call === 'invalidate',
      ({ call }) => call === 'acquire',
    ),
  'guard left to lapse': (events) => calls(events, 'invalidate').some(({ args }) => args[0][0].lapses),
  offer: (events) => calls(events, 'invalidate').some(({ args }) => args[0][0].offer),
}

/** Names are without the ending that gives the layout. */
const SIGHTS = [
  [
    /^(?!sql-|counter|commit-|refusal-after|own-retry$|retry$|stale-if-error$|filter|lapsed|split-lapsed|nested-.*expiry|near|local|lift)/,
    ['hit'],
  ],
  [/^(unstale|two-by-two|invalidate|shared-load)$/, ['refused fill', 'shared load']],
  [/^(one-load|stale-while-revalidate|.*late-joiner|nested-joins-inner)$/, ['shared load', 'lease of another']],
  [
    /^(tombstone|tags|tags-late-snapshot|nested-(hit|hit-tags|miss|deep|near|clear)|split(-tags|-clear|-nested)?)$/,
    ['refused fill'],
  ],
  [/^(joined-write|two-writers|nested-(guarded|queued))$/, ['guarded entry']],
  [/^guarded-(tags|clear)$/, ['guarded tag']],
  [/^lapsed-tag-guard$/, ['logged lapse', 'refused fill']],
  [/^lost-version$/, ['lost version']],
  [/^lost-log$/, ['page of another log', 'page past the floor']],
  [/^background-fill$/, ['read before its own fill']],
  [/^lease-at-once$/, ['value in place of a lease']],
  [/^refusal(-beside-statement)?$/, ['lifted guard']],
  [/^(commit-|refusal-after|split-lapsed)/, ['guard left to lapse']],
  [/^(nested-(?!error)|split-nested)/, ['inherited id']],
  [/^nested-deep$/, ['two levels']],
  [/^(near|local|lift|nested-near|mixed)/, ['near hit']],
  [/^near(?!-expiry|-other-id)/, ['holder that is awaited']],
  [/^near-(other-id|unread)$/, ['holder that is spared']],
  [/^local(?!-inner|-other|-lapsed|-new|-missed)/, ['no lease after a write']],
  [/^lift$/, ['lifted guard']],
  [/^lift-lost-guard$/, ['lost guard']],
  [/^lift-returned-guard$/, ['guard that came back']],
  [/^near-late-hold$/, ['late renewal']],
  [/^near-late-leave$/, ['late return']],
  [/^near-back-off$/, ['returned lease']],
  [/^(write-through|row-version)/, ['offer']],
  [/^filter/, ['filtered']],
  [
    /^sql-(exact|long-|failed|slow|trim|dormancy|.*-log$|crash|cut-over|without-redis|mixed|young)/,
    ['checked query hit'],
  ],
  [
    /^sql-(replica|longer|other|own|causal|new|redis|lapsed|late-renewal|two|frozen|deaf|unanswered|.*-writer$|writer)/,
    ['unchecked query hit'],
  ],
  [/^sql-(new|redis-faults|lapsed-writer|late-renewal|frozen|deaf|resting-writer|writer|install)/, ['delayed write']],
  [/^sql-entry(?!-new-epoch)/, ['hit']],
  [/^sql-entry-(near|mixed|faults|own-write)/, ['near hit']],
]

export function sightsOf({ name }) {
  const stem = name.replace(/-(sharded|spread)$/, '')
  const sights = SIGHTS.flatMap(([names, own]) => (names.test(stem) ? own : []))
  return name === 'trusted-generation-sharded' ? [...sights, 'trusted generation'] : sights
}
