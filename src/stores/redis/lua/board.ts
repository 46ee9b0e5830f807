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
 */
export const BOARD = `
local board, boardKey, headKey

local function getTable(field)
  local packed = redis.call('HGET', boardKey, field)
  return packed and cmsgpack.unpack(packed) or {}
end

local function setTable(field, content) redis.call('HSET', boardKey, field, cmsgpack.pack(content)) end

local function saveHead()
  if headKey then redis.call('SET', headKey, stamp .. struct.pack('<dd', board.epoch, board.counter)) end
end

local function saveBoard()
  board.state = struct.pack('<c8dddddddc0', stamp, board.epoch, board.counter, board.sequence, board.born, board.tenures,
    board.heldUntil, board.hasJournals, board.holders)
  redis.call('HSET', boardKey, 'state', board.state)
end

local function readBoard(state, epoch, counter, sequence, born, tenures, heldUntil, hasJournals, holdersAt)
  return { state = state, epoch = epoch, counter = counter, sequence = sequence, born = born, tenures = tenures,
    heldUntil = heldUntil, hasJournals = hasJournals, holders = state:sub(holdersAt) }
end

local function openBoard(key, head)
  boardKey, headKey = key, head
  local state = redis.call('HGET', key, 'state')
  if state and state:sub(1, 8) == stamp then
    board = readBoard(state, struct.unpack('<ddddddd', state, 9))
    return
  end
  board = readBoard('', micros, 0, 0, now, 0, 0, 0, 1)
  saveBoard()
  -- Field by field, since a migrating slot refuses to write to a key that the script has just deleted.
  for _, field in ipairs(redis.call('HKEYS', key)) do
    -- Guards only forbid, so they hold whoever wrote them.
    if field ~= 'state' and field ~= 'guards' then redis.call('HDEL', key, field) end
  end
  saveHead()
end

local function journalField(journal, number) return string.format('j%d:%d', journal.name, number) end

local function trimJournal(journal, keptKeys)
  while journal.keys > keptKeys do
    local field = journalField(journal, journal.first)
    journal.keys = journal.keys - #cmsgpack.unpack(redis.call('HGET', boardKey, field))
    journal.first = journal.first + 1
    redis.call('HDEL', boardKey, field)
  end
end

local function saveJournals(journals)
  setTable('journals', journals)
  local hasJournals = next(journals) and 1 or 0
  if hasJournals == board.hasJournals then return end
  board.hasJournals = hasJournals
  saveBoard()
end

local function writeJournals(keys)
  local journals = getTable('journals')
  for prefix, journal in pairs(journals) do
    local own = {}
    for _, key in ipairs(keys) do if key:sub(1, #prefix) == prefix then own[#own + 1] = key:sub(#prefix + 1) end end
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
  saveJournals(journals)
end

-- listKeys is called only if someone needs them. The receipt is the time and the state.
local function announce(channel, writer, listKeys)
  if board.hasJournals == 1 then writeJournals(listKeys()) end
  if board.heldUntil > now then
    board.sequence = board.sequence + 1
    saveBoard()
    local keys = table.concat(listKeys(), '\\${KEY_SEPARATOR}')
    redis.call('PUBLISH', channel, '${NOTICE}' .. board.state:sub(9, 32) .. writer .. keys)
  end
  return struct.pack('<dc0', now, board.state)
end
`

const MARKS = `
-- Sets the counters at the indices, which are the keys of a table.
local function withCounter(field, indices, size)
  local counters = redis.call('HGET', boardKey, field) or string.rep('\\0', size * ${COUNTER_BYTES})
  local counter = struct.pack('<I4I2', board.counter % 2^32, math.floor(board.counter / 2^32))
  for index in pairs(indices) do
    local at = index * ${COUNTER_BYTES}
    counters = counters:sub(1, at) .. counter .. counters:sub(at + ${COUNTER_BYTES + 1})
  end
  redis.call('HSET', boardKey, field, counters)
end

local function advance(marks)
  board.counter = board.counter + 1
  local pages, collections = {}
  for _, mark in ipairs(marks) do
    if mark:sub(1, 1) == 't' then
      local bucket = tonumber(mark:sub(2))
      local page = math.floor(bucket / ${BUCKETS_PER_PAGE})
      pages[page] = pages[page] or {}
      pages[page][bucket % ${BUCKETS_PER_PAGE}] = true
    else
      collections = collections or getTable('collections')
      collections[mark] = board.counter
    end
  end
  for page, buckets in pairs(pages) do withCounter('p' .. page, buckets, ${BUCKETS_PER_PAGE}) end
  if next(pages) then withCounter('pages', pages, ${TAG_BUCKETS / BUCKETS_PER_PAGE}) end
  if collections then setTable('collections', collections) end
  saveBoard()
  saveHead()
end
`

/** KEYS: the board and, where there is one, its head. */
const boardScript = (body: string): Script => vitalScript(`${BOARD}openBoard(KEYS[1], KEYS[2])\n${body}`)

/** ARGV: stamp, channel, writer, the keys as JSON. */
export const ANNOUNCE = boardScript('return announce(ARGV[2], ARGV[3], function() return cjson.decode(ARGV[4]) end)')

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
return { table.concat(held), announce(ARGV[2], ARGV[3], function() return {} end) }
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
elseif headKey and redis.call('MGET', headKey)[1] ~= stamp .. struct.pack('<dd', board.epoch, board.counter) then
  saveHead()
end

local since = tonumber(ARGV[2]) == board.epoch and tonumber(ARGV[3]) or 0
local function above(field, least)
  local list = {}
  for name, number in pairs(getTable(field)) do if number > least then list[#list + 1] = { name, number } end end
  return list
end
local reply = { cmsgpack.pack({ board.epoch, board.counter, since, now, above('collections', since), standing, above('watermarks', 0) }) }
local pages = since < board.counter and redis.call('HGET', boardKey, 'pages') or ''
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
if tonumber(ARGV[2]) ~= board.epoch then return 0 end
local watermarks = getTable('watermarks')
for _, name in ipairs(cjson.decode(ARGV[4])) do watermarks[name] = math.max(watermarks[name] or 0, tonumber(ARGV[3])) end
setTable('watermarks', watermarks)
advance({})
return 0
`)

/** ARGV: stamp, key prefix, keep ms, journal, position. Reply: journal, position, whether whole, whether more, pages. */
export const JOURNAL = boardScript(`
local journals = getTable('journals')
local journal = journals[ARGV[2]]
if journal and journal.expiry <= now then
  trimJournal(journal, 0)
  journal = nil
end
journal = journal or { name = micros, first = 0, next = 0, keys = 0, expiry = 0 }
if journal.expiry < now + ARGV[3] / 2 then
  journal.expiry, journals[ARGV[2]] = now + ARGV[3], journal
  saveJournals(journals)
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
board.heldUntil = 0
while at <= #board.holders do
  local id, tenure, expiry, after = struct.unpack('<c${ID_BYTES}dd', board.holders, at)
  if expiry > now and id == ARGV[2] then ownTenure = tenure
  elseif expiry > now then
    others[#others + 1], board.heldUntil = board.holders:sub(at, after - 1), math.max(board.heldUntil, expiry)
  end
  at = after
end
board.holders = table.concat(others)
`

/** ARGV: stamp, holder. */
export const HOLD = boardScript(`${WITHOUT_HOLDER}
if not ownTenure then board.tenures = board.tenures + 1 end
local tenure, expiry = ownTenure or board.tenures, now + ${NEAR_LEASE_MS}
board.holders = board.holders .. struct.pack('<c${ID_BYTES}dd', ARGV[2], tenure, expiry)
board.heldUntil = math.max(board.heldUntil, expiry)
saveBoard()
return struct.pack('<dddd', board.epoch, board.counter, board.sequence, tenure)
`)

/** ARGV: stamp, holder. */
export const LEAVE = boardScript(`${WITHOUT_HOLDER}
saveBoard()
return 0
`)
