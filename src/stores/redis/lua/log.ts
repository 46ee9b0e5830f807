import { MAX_BATCH } from '../../../contract/layout.ts'
import { MAX_LOG_BYTES, RECORD_BYTES } from '../../../contract/tags.ts'
import { FORMAT, VERSION_LEAD } from '../format.ts'
import { RECORDS } from './records.ts'
import { growingScript, vitalScript } from './script.ts'

const RECORDS_PER_PAGE = 4 * MAX_BATCH

/**
 * Functions on a partition, which is one hash so that it is evicted or migrated whole.
 *
 *     state             stamp; as f64: epoch, the log's end, its start and its bytes, birth, notices, near leases begun,
 *                       whether there are journals; then each holder's id, lease number, serial number and expiry
 *     1, 2, …           the log's records: JSON lists of tags
 *     @<holder>         its interests
 *     journals, watermarks     MessagePack tables
 *     j<epoch>:1, …     a journal's records
 */
export const LOG = `
-- Sets any further fields in the same call.
local function saveLog(log, ...)
  local state = struct.pack('<c8ddddddddc0', stamp, log.epoch, log.last, log.first, log.bytes, log.born, log.sequence,
    log.leases, log.hasJournals, log.holders)
  redis.call('HSET', log.key, 'state', state, ...)
end

local function openLog(key)
  local state = redis.call('HGET', key, 'state')
  local isCurrent = state and state:sub(1, 8) == stamp
  if not isCurrent then
    state = struct.pack('<c8dddddddd', stamp, --[[@fresh-epoch]] micros, 0, 0, 0, now, 0, 0, 0)
    redis.call('HSET', key, 'state', state)
    -- Field by field, since a migrating slot refuses to write to a key that the script has just deleted.
    for _, field in ipairs(redis.call('HKEYS', key)) do
      if field ~= 'state' then redis.call('HDEL', key, field) end
    end
  end
  local epoch, last, first, bytes, born, sequence, leases, hasJournals, at = struct.unpack('<dddddddd', state, 9)
  return { key = key, epoch = epoch, last = last, first = first, bytes = bytes, born = born, sequence = sequence,
    leases = leases, hasJournals = hasJournals, holders = state:sub(at) }
end

-- Makes room in a log or a journal, whose fields start with the stem. Gives the field for the record.
local function makeRoom(key, stem, log, record, maxBytes)
  log.last, log.bytes = log.last + 1, log.bytes + #record + ${RECORD_BYTES}
  while --[[@trim-log]] log.bytes > maxBytes and log.first + 1 < log.last do
    log.first = log.first + 1
    local field = string.format('%s%d', stem, log.first)
    log.bytes = log.bytes - #(redis.call('HGET', key, field) or '') - ${RECORD_BYTES}
    redis.call('HDEL', key, field)
  end
  return string.format('%s%d', stem, log.last)
end
`

/** A page is the epoch, its start and the end of the log (f64 each), then the records as JSON. */
export const PAGES = `
local function readPage(key, stem, log, epoch, at)
  local from = --[[@page-epoch]] tonumber(epoch) == log.epoch and math.min(log.last, math.max(log.first, --[[@asked-start]] tonumber(at))) or log.last
  local wanted = {}
  for number = from + 1, math.min(log.last, from + ${RECORDS_PER_PAGE}) do
    wanted[#wanted + 1] = string.format('%s%d', stem, number)
  end
  local records = #wanted > 0 and table.concat(redis.call('HMGET', key, unpack(wanted)), ',') or ''
  return struct.pack('<ddd', log.epoch, --[[@page-start]] from, log.last) .. '[' .. records .. ']'
end
`

/**
 * KEYS: the log and the versions. ARGV: stamp, epoch, position, how long to keep each version as JSON (0 for ever), and
 * the tags as JSON. Reply: the page, then a version (f64) for each tag.
 */
export const PIN = growingScript(`${RECORDS}${LOG}${PAGES}
local log, versions, lapsed = openLog(KEYS[1]), {}, {}
local lead, fresh = '${VERSION_LEAD}' .. stamp, struct.pack('<d', --[[@unique-version]] micros)
local keeps = #KEYS > 1 and cjson.decode(ARGV[4])
for i, value in ipairs(keeps and redis.call('MGET', unpack(KEYS, 2)) or {}) do
  local key, keep = KEYS[i + 1], keeps[i] > 0 and string.format('%d', keeps[i])
  if value and --[[@keep-version]] value:sub(1, #lead) == lead then
    versions[i] = value:sub(#lead + 1)
    if keep then redis.call('PEXPIRE', key, keep, --[[@longest-life]] 'GT') end
  elseif full or value and --[[@guard-forbids-version]] find(parse(value), 'G') then
    versions[i] = struct.pack('<d', 0)
  else
    versions[i] = fresh
    if value and value:byte(1) == ${FORMAT} then lapsed[#lapsed + 1] = i end
    if keep then redis.call('SET', key, lead .. fresh, 'PX', keep) else redis.call('SET', key, lead .. fresh) end
  end
end
if --[[@lapsed-guards]] #lapsed > 0 then
  local tags = cjson.decode(ARGV[5])
  for index, i in ipairs(lapsed) do lapsed[index] = tags[i] end
  local record = cjson.encode(lapsed)
  saveLog(log, makeRoom(log.key, '', log, record, ${MAX_LOG_BYTES}), record)
end
return { readPage(log.key, '', log, ARGV[2], ARGV[3]), table.concat(versions) }
`)

/** ARGV: stamp and, to advance some, their epoch, time and names as JSON. Reply: MessagePack of epoch, time and all. */
export const WATERMARKS = vitalScript(`${LOG}
local log, listed = openLog(KEYS[1]), {}
local packed = redis.call('HGET', log.key, 'watermarks')
local watermarks = packed and cmsgpack.unpack(packed) or {}
if --[[@watermark-epoch]] tonumber(ARGV[2] or '') == log.epoch then
  for _, name in ipairs(cjson.decode(ARGV[4])) do watermarks[name] = math.max(watermarks[name] or 0, tonumber(ARGV[3])) end
  redis.call('HSET', log.key, 'watermarks', cmsgpack.pack(watermarks))
end
for name, at in pairs(watermarks) do listed[#listed + 1] = { name, at } end
return cmsgpack.pack({ log.epoch, now, listed })
`)
