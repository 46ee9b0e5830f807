/**
 * The Redis scripts with one safety check taken out at a time. Each row names a script, a piece of its Lua, what
 * replaces that, and the start of the name of a contract case that must then fail. Without a case, random calls must
 * tell Redis from the memory store.
 */
// biome-ignore format: one row to a line
export const LUA_VARIANTS = [
  // Leases
  ['a guarded entry is leased', 'ACQUIRE', "if find(records, 'G') then", 'if false then', 'a guard forbids leases'],
  ['every caller gets the lease', 'ACQUIRE', 'tokenOf(lease):sub(1, #nonce) == nonce', 'true', 'one lease at a time'],
  ['a token is issued twice', 'ACQUIRE', "string.format('%014x', micros)", "string.format('%014x', micros - micros % 1e12)", 'a repeated acquire'],
  ['a handoff is for everyone', 'ACQUIRE', "value.kind == 'V' or tokenOf(value) == note[2]", 'true', 'a handoff is kept'],
  ['a rejected value is offered again', 'ACQUIRE', 'tokenOf(value) ~= note[1]', 'true', 'a rejected value'],
  ['shapes share values', 'ACQUIRE', "find(records, 'VH', slot)", "find(records, 'VH')", 'an invalidation removes values'],
  ['a batch does not see its own leases', 'ACQUIRE', 'written[key] or entries[i]', 'entries[i]', 'two shapes of one key'],
  ['any lease is renewed', 'RENEW', "find(records, 'LW', ARGV[3]", "find(records, 'LW', false and ARGV[3]", 'renewing a revoked lease'],
  // Fills
  ['any lone lease will do for a fill', 'FILL', 'and sub(entry, ', 'and true or false and sub(entry, ', 'a repeated acquire'],
  ['any lease will do for a fill', 'FILL', "find(records, 'LW', body", "find(records, 'LW', false and body", 'a repeated acquire'],
  ['a fill ignores the tombstone', 'FILL', 'version < tombstone.body', 'false', 'a tombstone refuses'],
  ['a handoff is kept for nobody', 'FILL', "lease.kind == 'W'", 'true', 'a handoff is kept'],
  ['a fill keeps the earlier value', 'FILL', "earlier and mode ~= 'R'", 'false', 'a rejected value'],
  // Invalidations and guards
  ['an invalidation deletes nothing', 'INVALIDATE', '#doomed > 0', 'false', 'an invalidation removes values'],
  ['an invalidation removes guards', 'INVALIDATE', "kind ~= 'G' and kind ~= 'T'", "kind ~= 'T'", 'a guard forbids leases'],
  ['an invalidation removes the tombstone', 'INVALIDATE', "kind ~= 'G' and kind ~= 'T'", "kind ~= 'G'", 'a tombstone refuses'],
  ['an older tombstone replaces a newer', 'INVALIDATE', 'change.version >= tombstone.body', 'true', 'a tombstone refuses'],
  ["an id's version outlives it", 'INVALIDATE', 'unpack(KEYS, #changes + 1, #KEYS - 1)', '', 'invalidating an id ends'],
  ['anyone can lift a guard', 'INVALIDATE', '== change.release', 'and change.release', 'a guard forbids leases'],
  ['a guard replaces the others', 'INVALIDATE', 'entry and not liftsLoneGuard', 'entry and not liftsLoneGuard and not change.guard', 'a guard forbids leases'],
  ['changes to one key run apart', 'INVALIDATE', 'local entry = entries[key]', 'local entry'],
  ['guards past the limit are dropped', 'INVALIDATE', "then token = '' end", 'then token = next(guards) end', 'guards past the limit'],
  ['any ticket will do for an offer', 'INVALIDATE', 'lease.ticket == offer.ticket', 'true', 'an offer is stored only'],
  ['the last offer wins', 'INVALIDATE', 'lease.best.version < version', 'true', 'among versioned offers'],
  ['one of two equal versions wins', 'INVALIDATE', 'lease.best.version == version', 'false', 'among versioned offers'],
  ['an offer ignores the tombstone', 'INVALIDATE', 'best.version >= tombstone.body', 'true', 'among versioned offers'],
  // Versions
  ['a guarded tag gets a version', 'PIN', "find(parse(value), 'G')", 'false', 'a guarded tag gets no version'],
  ['a version is issued twice', 'PIN', "struct.pack('<d', micros)", "struct.pack('<d', 1)", 'a version stays the same'],
  ['a pin replaces the version', 'PIN', 'value:sub(1, #lead) == lead', 'false', 'a version stays the same'],
  ['a pin shortens the life of a version', 'PIN', ", 'GT')", ')', 'a version is kept for the longest'],
  ['the lapse of a guard is not logged', 'PIN', '#lapsed > 0', 'false'],
  // The log
  ['an invalidation is not logged', 'INVALIDATE', "if bits ~= '' then", 'if false then', 'the log gives what'],
  ['a position of another epoch counts', 'PIN', 'tonumber(epoch) == log.epoch', 'true', 'the log gives what'],
  ['the log hides where it starts', 'PIN', "struct.pack('<ddd', log.epoch, from,", "struct.pack('<ddd', log.epoch, math.min(from, at),", 'the log is bounded'],
  ['the log grows without limit', 'INVALIDATE', 'while log.bytes >', 'while false and log.bytes >', 'the log is bounded'],
  ['a new log reuses the epoch', 'INVALIDATE', 'micros, 0, 0, 0, now', '1, 0, 0, 0, now'],
  ['a journal misses invalidations', 'INVALIDATE', 'string.char(log.hasJournals)', 'string.char(0)', 'a journal has the invalidations'],
  ['a journal that has ended goes on', 'READ_JOURNAL', 'journal.expiry <= now', 'false', 'a journal that nobody reads'],
  ['a watermark of another epoch counts', 'WATERMARKS', "tonumber(ARGV[2] or '') == log.epoch", 'ARGV[2]', 'a watermark only rises'],
  // Near leases and interests
  ['a writer waits for no holder', 'INVALIDATE', 'if isInterested then awaited', 'if false then awaited', 'a writer waits only'],
  ['a writer waits for every holder', 'INVALIDATE', "isInterested = bits == ''", 'isInterested = true', 'a writer waits only'],
  ['only the last tag of a batch counts', 'INVALIDATE', 'if isInterested then break end', ''],
  ['interests are read as of one size', 'INVALIDATE', '% (#interests * 8 - ', '% (384 - ', 'a writer waits only'],
  ['notices are not numbered', 'INVALIDATE', 'log.sequence = log.sequence + 1', '', 'notices reach holders'],
  ['a late renewal brings back old interests', 'HOLD', 'serial > own.serial', 'true', 'a writer waits only'],
  ['a late renewal lowers the serial number', 'HOLD', 'math.max(serial, own.serial)', 'serial'],
  ['a lapsed lease keeps its number', 'HOLD', 'expiry <= now', 'false', 'a near lease ends'],
  ['a late return ends a later lease', 'LEAVE', 'own.serial > serial', 'false', 'a near lease ends'],
  ['a return ends every lease', 'LEAVE', 'log.holders = table.concat(others)', "log.holders = ''"],
]
