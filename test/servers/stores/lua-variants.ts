/**
 * The Redis scripts with one safety check taken out at a time. Each row names a mark in their Lua, what replaces the
 * marked code, and the start of the name of a contract case or timeless case that must then fail. Without a case,
 * random calls must tell Redis from the memory store.
 */
// biome-ignore format: one row to a line
export const LUA_VARIANTS = [
  // Leases
  ['a guarded entry is leased', 'guard-forbids-lease', 'false', 'a guard forbids leases'],
  ['every caller gets the lease', 'own-nonce', 'true', 'one lease at a time'],
  ['a token is issued twice', 'unique-token', '$ - $ % 1e12', 'a repeated acquire'],
  ['a handoff is for everyone', 'awaited-handoff', 'true', 'a standing handoff'],
  ['a rejected value is offered again', 'not-rejected', 'true', 'a rejected value'],
  ['shapes share values', 'value-shape', 'nil', 'an invalidation removes values'],
  ['a batch does not see its own leases', 'own-leases', 'nil', 'two shapes of one key'],
  ['any lease is renewed', 'renewed-identity', 'nil', 'renewing a revoked lease'],
  // Fills
  ['any lone lease will do for a fill', 'lone-lease-identity', 'true', 'a repeated acquire'],
  ['any lease will do for a fill', 'fill-identity', 'nil', 'a repeated acquire'],
  ['a fill ignores the tombstone', 'outdated-fill', 'false', 'a tombstone refuses'],
  ['a handoff is kept for nobody', 'handoff-waiters', 'true', 'a standing handoff'],
  ['a fill keeps the earlier value', 'drop-earlier', 'false', 'a rejected value'],
  // Invalidations and guards
  ['an invalidation deletes nothing', 'delete-keys', 'false', 'an invalidation removes values'],
  ['an invalidation removes guards', 'guards-outlast', 'true', 'a guard forbids leases'],
  ['an invalidation removes the tombstone', 'tombstone-outlasts', 'true', 'a tombstone refuses'],
  ['an older tombstone replaces a newer', 'newer-tombstone', 'true', 'a tombstone refuses'],
  ["an id's version outlives it", 'id-versions', 'nil', 'invalidating an id ends'],
  ['anyone can lift a guard', 'own-guard', '$3', 'a guard forbids leases'],
  ['a guard replaces the others', 'other-records', '$ and not @places-guard', 'a guard forbids leases'],
  ['changes to one key run apart', 'earlier-change', 'nil'],
  ['guards past the limit are dropped', 'merge-guards', '$1 = next(@all-guards)', 'guards past the limit'],
  ['any ticket will do for an offer', 'offer-ticket', 'true', 'an offer is stored only'],
  ['a change leaves a write lease standing', 'revoke-write-lease', '@left-record', 'an offer is stored only'],
  ['a second guard takes a write lease', 'lone-guard', 'true', 'an offer is not stored beside'],
  ['an offer ignores the tombstone', 'outdated-offer', 'true', 'an offer that is older'],
  // Versions
  ['a guarded tag gets a version', 'guard-forbids-version', 'false', 'a guarded tag gets no version'],
  ['a version is issued twice', 'unique-version', '1', 'a version stays the same'],
  ['a pin replaces the version', 'keep-version', 'false', 'a version stays the same'],
  ['a pin shortens the life of a version', 'longest-life', "'XX'", 'a version is kept for the longest'],
  ['the lapse of a guard is not logged', 'lapsed-guards', 'false'],
  // The log
  ['an invalidation is not logged', 'log-record', 'false', 'the log gives what'],
  ['a position of another epoch counts', 'page-epoch', 'true', 'the log gives what'],
  ['the log hides where it starts', 'page-start', 'math.min($, @asked-start)', 'the log is bounded'],
  ['the log grows without limit', 'trim-log', 'false', 'the log is bounded'],
  ['a new log reuses the epoch', 'fresh-epoch', '1'],
  ['a journal misses invalidations', 'has-journals', '0', 'a journal has the invalidations'],
  ['a journal that has ended goes on', 'journal-ended', 'false', 'a journal that nobody reads'],
  ['a watermark of another epoch counts', 'watermark-epoch', '$1', 'a watermark only rises'],
  // Near leases and interests
  ['a writer waits for no holder', 'await-holder', 'false', 'a standing near lease has'],
  ['a writer waits for every holder', 'concerns-all', 'true', 'a standing near lease has'],
  ['only the last tag of a batch counts', 'any-tag', 'false'],
  ['interests are read as of one size', 'interests-size', '384 - $5', 'a standing near lease has'],
  ['notices are not numbered', 'next-notice', '$1', 'a standing near lease gets'],
  ['a late renewal brings back old interests', 'newer-interests', 'true', 'a standing near lease has'],
  ['a late renewal lowers the serial number', 'earlier-serial', '0'],
  ['a lapsed lease keeps its number', 'holder-lapsed', 'false', 'a near lease ends'],
  ['a late return ends a later lease', 'later-lease', 'false', 'a standing near lease outlasts'],
  ['a return ends every lease', 'other-holders', "''"],
]
