/**
 * The explorer has no promise hooks, so ordinary tests catch the broken variants of the rules that rest on them. Each row
 * names a mark, what replaces the marked code, and a part of the name of a test in the file that must then fail.
 */
// biome-ignore format: one row to a line
export const HOOK_VARIANTS = {
  'test/unit/core/shared-reads.test.ts': [
    ['a load inherits nothing from the load that read for it', 'inherit', 'undefined', 'loaders that share a batch'],
    ["a load's reads leave no trace on its promises", 'load-has-read', 'false', 'that an earlier load settled'],
    ['a promise has the source of its maker, whoever settles it', 'settler', 'undefined', 'answers from a timer'],
    ['a load does not pass on what it was handed', 'taker-has-read', 'false', 'a batch that reads another batch'],
    ['a read outside every load leaves no trace', 'outside-read', 'undefined', 'joins a batch begun outside any load'],
    ['code outside every load does not pass a source on', 'carried', 'undefined', 'joins a batch begun outside any load'],
    ['rows from outside every load are built upon', 'outside-value', 'false', 'ten seconds is set-up'],
    ['"not found" from outside every load is built upon', 'asked-before', 'false', 'and from a queue only'],
    ['a memo from before the watch is built upon', 'old-memo', 'undefined', 'memo from before any load ran'],
    ['every shared promise counts as set-up', 'set-up', 'true', 'ten seconds is set-up'],
    ['a local reload dates what it was handed by its own start', 'lender-mark', 'Infinity', 'a local reload is not kept'],
    ['a connection counts as rows', 'connection', 'false', 'brings no rows'],
  ],
  // The explorer's random schedules do not reach this order of two faults.
  'test/unit/near/reloads.test.ts': [
    ['a guard that was lost and came back counts as having stood', 'same-placement', 'true', 'has brought it back'],
  ],
  'test/unit/core/writes.test.ts': [
    ['a refusal does not wait for the first member of a Promise.all', 'first-member', 'undefined', 'Promise.all runs, before it'],
    ['a refusal does not wait for its later members', 'later-member', 'undefined', 'Promise.all runs, after it'],
    ['the guard is not renewed for them', 'renew-for-members', 'false', 'Promise.all runs, before it'],
    ['a member that timed out counts as ended', 'member-in-doubt', 'false', 'fails with ETIMEDOUT'],
    ['the loser of a race counts as a statement', 'all-not-race', 'true', 'that lost a race'],
  ],
}
