import { MAX_BATCH, MAX_JOURNAL_KEYS, NEAR_LEASE_MS, TAG_BUCKETS } from '../../../core/store.ts'
import { GUARDS } from './records.ts'
import { type Script, vitalScript } from './script.ts'

export const BUCKETS_PER_PAGE = 256
export const COUNTER_BYTES = 6
export const ID_BYTES = 12
/** A notice is this letter, the board's epoch, counter and sequence, the writer's id, and the keys. */
export const NOTICE = 'N'
/** UTF-8 never has this byte. */
export const KEY_SEPARATOR = 255

/**
 * The board is one hash, so that it is evicted or migrated whole.
 *
 *     state         stamp; as f64: epoch, counter, sequence, birth, tenures, end of the last near lease, whether there
 *                   are journals; then each holder's id, tenure and expiry. It is all that an invalidation reads.
 *     p0 … p255     each bucket's mark, in pages; `pages` has each page's newest
 *     collections, guards, watermarks, journals     MessagePack tables
 *     j<journal>:<number>     the keys of one announcement
 *
 * Where entries and board share a server, the head (stamp, epoch, counter) is also a string, for hits to read.
 *
 * A script makes its functions anew on each call, so what every invalidation runs is pasted in instead.
 */
const SAVE_BOARD = `
state = struct.pack('<c8dddddddc0', stamp, epoch, counter, sequence, born, tenures, heldUntil, hasJournals, holders)
redis.call('HSET', boardKey, 'state', state)
`

const SAVE_HEAD = `if headKey then redis.call('SET', headKey, stamp .. struct.pack('<dd', epoch, counter)) end`

/** Needs `boardKey` and `headKey`. */
export const OPEN_BOARD = `
local state = redis.call('HGET', boardKey, 'state')
local epoch, counter, sequence, born, tenures, heldUntil, hasJournals, holders = micros, 0, 0, now, 0, 0, 0, ''
if state and state:sub(1, 8) == stamp then
  local holdersAt
  epoch, counter, sequence, born, tenures, heldUntil, hasJournals, holdersAt = struct.unpack('<ddddddd', state, 9)
  holders = state:sub(holdersAt)
else
  ${SAVE_BOARD}
  -- Field by field, since a migrating slot refuses to write to a key that the script has just deleted.
  for _, field in ipairs(redis.call('HKEYS', boardKey)) do
    -- Guards only forbid, so they hold whoever wrote them.
    if field ~= 'state' and field ~= 'guards' then redis.call('HDEL', boardKey, field) end
  end
  ${SAVE_HEAD}
end
`

const TABLES = `
local function getTable(field)
  local packed = redis.call('HGET', boardKey, field)
  return packed and cmsgpack.unpack(packed) or {}
end

local function setTable(field, content) redis.call('HSET', boardKey, field, cmsgpack.pack(content)) end
`

const JOURNALS = `${TABLES}
local journals = getTable('journals')

local function journalField(journal, number) return string.format('j%d:%d', journal.name, number) end

local function trimJournal(journal, keptKeys)
  while journal.keys > keptKeys do
    local field = journalField(journal, journal.first)
    journal.keys = journal.keys - #cmsgpack.unpack(redis.call('HGET', boardKey, field))
    journal.first = journal.first + 1
    redis.call('HDEL', boardKey, field)
  end
end

local function saveJournals()
  setTable('journals', journals)
  if (next(journals) and 1 or 0) == hasJournals then return end
  hasJournals = 1 - hasJournals
  ${SAVE_BOARD}
end
`

/** Needs `channel`, `writer`, `keys` and their `count`. Sets `receipt` to the time and the state. */
export const ANNOUNCE_KEYS = `
if hasJournals == 1 then
  ${JOURNALS}
  for prefix, journal in pairs(journals) do
    local own = {}
    for i = 1, count do if keys[i]:sub(1, #prefix) == prefix then own[#own + 1] = keys[i]:sub(#prefix + 1) end end
    if journal.expiry <= now then
      -- A part at a time, so as not to block the server.
      trimJournal(journal, math.max(0, journal.keys - ${MAX_BATCH}))
      if journal.keys == 0 then journals[prefix] = nil end
    elseif #own > 0 then
      redis.call('HSET', boardKey, journalField(journal, journal.next), cmsgpack.pack(own))
      journal.next, journal.keys = journal.next + 1, journal.keys + #own
      trimJournal(journal, ${MAX_JOURNAL_KEYS})
    end
  end
  saveJournals()
end
if heldUntil > now then
  sequence = sequence + 1
  ${SAVE_BOARD}
  local listed = table.concat(keys, '\\${KEY_SEPARATOR}', 1, count)
  redis.call('PUBLISH', channel, '${NOTICE}' .. state:sub(9, 32) .. writer .. listed)
end
local receipt = struct.pack('<dc0', now, state)
`

const MARKS = `${TABLES}
-- Sets the counters at the indices, which are the keys of a table.
local function withCounter(field, indices, size)
  local counters = redis.call('HGET', boardKey, field) or string.rep('\\0', size * ${COUNTER_BYTES})
  local packed = struct.pack('<I4I2', counter % 2^32, math.floor(counter / 2^32))
  for index in pairs(indices) do
    local at = index * ${COUNTER_BYTES}
    counters = counters:sub(1, at) .. packed .. counters:sub(at + ${COUNTER_BYTES + 1})
  end
  redis.call('HSET', boardKey, field, counters)
end

local function advance(marks)
  counter = counter + 1
  local pages, collections = {}
  for _, mark in ipairs(marks) do
    if mark:sub(1, 1) == 't' then
      local bucket = tonumber(mark:sub(2))
      local page = math.floor(bucket / ${BUCKETS_PER_PAGE})
      pages[page] = pages[page] or {}
      pages[page][bucket % ${BUCKETS_PER_PAGE}] = true
    else
      collections = collections or getTable('collections')
      collections[mark] = counter
    end
  end
  for page, buckets in pairs(pages) do withCounter('p' .. page, buckets, ${BUCKETS_PER_PAGE}) end
  if next(pages) then withCounter('pages', pages, ${TAG_BUCKETS / BUCKETS_PER_PAGE}) end
  if collections then setTable('collections', collections) end
  ${SAVE_BOARD}
  ${SAVE_HEAD}
end
`

/** KEYS: the board and, where there is one, its head. */
const boardScript = (body: string): Script =>
  vitalScript(`local boardKey, headKey = KEYS[1], KEYS[2]${OPEN_BOARD}${body}`)

/** ARGV: stamp, channel, writer, the keys as JSON. */
export const ANNOUNCE = boardScript(`
local channel, writer, keys = ARGV[2], ARGV[3], cjson.decode(ARGV[4])
local count = #keys
${ANNOUNCE_KEYS}
return receipt
`)

/** ARGV: stamp, channel, writer, the targets as JSON. Reply: 1 or 0 per target, the receipt. */
export const MARK = boardScript(`${GUARDS}${MARKS}
local guards, marks, held = getTable('guards'), {}, {}
for i, target in ipairs(cjson.decode(ARGV[4])) do
  local own = guards[target.key] or {}
  marks[i], held[i] = target.key, changeGuards(own, target) and '1' or '0'
  guards[target.key] = next(own) and own or nil
end
setTable('guards', guards)
advance(marks)
local channel, writer, keys, count = ARGV[2], ARGV[3], {}, 0
${ANNOUNCE_KEYS}
return { table.concat(held), receipt }
`)

/** ARGV: stamp, epoch, counter. Reply: a MessagePack summary, then the number and content of each changed page. */
export const SYNC = boardScript(`${GUARDS}${MARKS}
local guards, lapsed, standing = getTable('guards'), {}, {}
for mark, own in pairs(guards) do
  local count, anyLapsed = countLive(own)
  if anyLapsed then lapsed[#lapsed + 1] = mark end
  if count == 0 then guards[mark] = nil else
    local last = 0
    for _, expiry in pairs(own) do last = math.max(last, expiry) end
    standing[#standing + 1] = { mark, last - now }
  end
end
if #lapsed > 0 then
  setTable('guards', guards)
  advance(lapsed)
elseif headKey and redis.call('MGET', headKey)[1] ~= stamp .. struct.pack('<dd', epoch, counter) then
  ${SAVE_HEAD}
end

local since = tonumber(ARGV[2]) == epoch and tonumber(ARGV[3]) or 0
local function above(field, least)
  local list = {}
  for name, number in pairs(getTable(field)) do if number > least then list[#list + 1] = { name, number } end end
  return list
end
local reply = { cmsgpack.pack({ epoch, counter, since, now, above('collections', since), standing, above('watermarks', 0) }) }
local pages = since < counter and redis.call('HGET', boardKey, 'pages') or ''
for page = 0, #pages / ${COUNTER_BYTES} - 1 do
  local low, high = struct.unpack('<I4I2', pages, page * ${COUNTER_BYTES} + 1)
  if high * 2^32 + low > since then
    reply[#reply + 1] = page
    reply[#reply + 1] = redis.call('HGET', boardKey, 'p' .. page)
  end
end
return reply
`)

/** ARGV: stamp, epoch, time, the names as JSON. */
export const VOUCH = boardScript(`${MARKS}
if tonumber(ARGV[2]) ~= epoch then return 0 end
local watermarks = getTable('watermarks')
for _, name in ipairs(cjson.decode(ARGV[4])) do watermarks[name] = math.max(watermarks[name] or 0, tonumber(ARGV[3])) end
setTable('watermarks', watermarks)
advance({})
return 0
`)

/** ARGV: stamp, key prefix, keep ms, journal, position. Reply: journal, position, whether whole, whether more, pages. */
export const JOURNAL = boardScript(`${JOURNALS}
local journal = journals[ARGV[2]]
if journal and journal.expiry <= now then
  trimJournal(journal, 0)
  journal = nil
end
journal = journal or { name = micros, first = 0, next = 0, keys = 0, expiry = 0 }
if journal.expiry < now + ARGV[3] / 2 then
  journal.expiry, journals[ARGV[2]] = now + ARGV[3], journal
  saveJournals()
end
local at = tonumber(ARGV[5])
if tonumber(ARGV[4]) ~= journal.name or at < journal.first then return { journal.name, journal.next, 0, 0 } end
local stop = math.min(journal.next, at + ${MAX_BATCH})
local reply = { journal.name, stop, 1, stop < journal.next and 1 or 0 }
for number = at, stop - 1 do reply[#reply + 1] = redis.call('HGET', boardKey, journalField(journal, number)) end
return reply
`)

/** Removes the holder that ARGV names, noting its tenure, and those whose leases have run out. */
const WITHOUT_HOLDER = `
local others, at, ownTenure = {}, 1
heldUntil = 0
while at <= #holders do
  local id, tenure, expiry, after = struct.unpack('<c${ID_BYTES}dd', holders, at)
  if expiry > now and id == ARGV[2] then ownTenure = tenure
  elseif expiry > now then
    others[#others + 1], heldUntil = holders:sub(at, after - 1), math.max(heldUntil, expiry)
  end
  at = after
end
holders = table.concat(others)
`

/** ARGV: stamp, holder. */
export const HOLD = boardScript(`${WITHOUT_HOLDER}
if not ownTenure then tenures = tenures + 1 end
local tenure, expiry = ownTenure or tenures, now + ${NEAR_LEASE_MS}
holders = holders .. struct.pack('<c${ID_BYTES}dd', ARGV[2], tenure, expiry)
heldUntil = math.max(heldUntil, expiry)
${SAVE_BOARD}
return struct.pack('<dddd', epoch, counter, sequence, tenure)
`)

/** ARGV: stamp, holder. */
export const LEAVE = boardScript(`${WITHOUT_HOLDER}
${SAVE_BOARD}
return 0
`)
