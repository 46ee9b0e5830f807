import { NEAR_LEASE_MS, TAG_BUCKETS } from '../../../core/store.ts'
import { GUARDS } from './records.ts'
import { type Script, vitalScript } from './script.ts'

export const BUCKETS_PER_PAGE = 256
export const COUNTER_BYTES = 6

/**
 * The board is one hash, so that it is evicted or migrated whole.
 *
 *     state         stamp, epoch, birth, counter, sequence, tenures
 *     p0 … p255     each bucket's mark, in pages; `pages` has each page's newest
 *     collections, guards, watermarks, holders     MessagePack tables
 *
 * Where entries and board share a server, the head (stamp, epoch, counter) is also a string, for hits to read.
 */
export const BOARD = `
local board, boardKey, headKey = {}

local function getTable(field)
  local packed = redis.call('HGET', boardKey, field)
  return packed and cmsgpack.unpack(packed) or {}
end

local function setTable(field, content) redis.call('HSET', boardKey, field, cmsgpack.pack(content)) end

local function saveHead()
  if headKey then redis.call('SET', headKey, stamp .. struct.pack('<dd', board.epoch, board.counter)) end
end

local function saveBoard()
  local state = struct.pack('<ddddd', board.epoch, board.born, board.counter, board.sequence, board.tenures)
  redis.call('HSET', boardKey, 'state', stamp .. state)
end

local function openBoard(key, head)
  boardKey, headKey = key, head
  local fields = redis.call('HMGET', key, 'state', 'holders')
  if fields[1] and fields[1]:sub(1, 8) == stamp then
    board.epoch, board.born, board.counter, board.sequence, board.tenures = struct.unpack('<ddddd', fields[1], 9)
    board.holders = fields[2] and cmsgpack.unpack(fields[2]) or {}
    for id, holder in pairs(board.holders) do if holder[2] <= now then board.holders[id] = nil end end
    return
  end
  board = { epoch = micros, born = now, counter = 0, sequence = 0, tenures = 0, holders = {} }
  saveBoard()
  -- Field by field, since a migrating slot refuses to write to a key that the script has just deleted.
  for _, field in ipairs(redis.call('HKEYS', key)) do if field ~= 'state' then redis.call('HDEL', key, field) end end
  saveHead()
end

-- packKeys is called only if someone listens.
local function announce(channel, writer, packKeys)
  local holders = {}
  for id, holder in pairs(board.holders) do holders[#holders + 1] = id .. struct.pack('<d', holder[2] - now) end
  if #holders > 0 then
    board.sequence = board.sequence + 1
    saveBoard()
    redis.call('PUBLISH', channel, struct.pack('<ddd', board.epoch, board.counter, board.sequence) .. writer .. packKeys())
  end
  return struct.pack('<ddd', board.epoch, board.sequence, board.born + ${NEAR_LEASE_MS} - now) .. table.concat(holders)
end
`

const MARKS = `
local function withCounter(field, index, size)
  local counters = redis.call('HGET', boardKey, field) or string.rep('\\0', size * ${COUNTER_BYTES})
  local at = index * ${COUNTER_BYTES}
  local counter = struct.pack('<I4I2', board.counter % 2^32, math.floor(board.counter / 2^32))
  redis.call('HSET', boardKey, field, counters:sub(1, at) .. counter .. counters:sub(at + ${COUNTER_BYTES + 1}))
end

local function advance(marks)
  board.counter = board.counter + 1
  local collections
  for _, mark in ipairs(marks) do
    if mark:sub(1, 1) == 't' then
      local bucket = tonumber(mark:sub(2))
      local page = math.floor(bucket / ${BUCKETS_PER_PAGE})
      withCounter('p' .. page, bucket % ${BUCKETS_PER_PAGE}, ${BUCKETS_PER_PAGE})
      withCounter('pages', page, ${TAG_BUCKETS / BUCKETS_PER_PAGE})
    else
      collections = collections or getTable('collections')
      collections[mark] = board.counter
    end
  end
  if collections then setTable('collections', collections) end
  saveBoard()
  saveHead()
end
`

/** KEYS: the board and, where there is one, its head. */
const boardScript = (body: string): Script => vitalScript(`${BOARD}openBoard(KEYS[1], KEYS[2])\n${body}`)

/** ARGV: stamp, channel, writer, the keys as MessagePack. */
export const ANNOUNCE = boardScript('return announce(ARGV[2], ARGV[3], function() return ARGV[4] end)')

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
return { table.concat(held), announce(ARGV[2], ARGV[3], function() return cmsgpack.pack({}) end) }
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

/** ARGV: stamp, holder. */
export const HOLD = boardScript(`
local holder = board.holders[ARGV[2]]
if not holder then
  board.tenures = board.tenures + 1
  saveBoard()
end
local tenure = holder and holder[1] or board.tenures
board.holders[ARGV[2]] = { tenure, now + ${NEAR_LEASE_MS} }
setTable('holders', board.holders)
return struct.pack('<dddd', board.epoch, board.counter, board.sequence, tenure)
`)

/** ARGV: stamp, holder. */
export const LEAVE = boardScript(`
board.holders[ARGV[2]] = nil
setTable('holders', board.holders)
return 0
`)
