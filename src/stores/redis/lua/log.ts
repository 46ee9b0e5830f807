import { MAX_BATCH, TAG_PREFIX } from '../../../contract/layout.ts'
import { GROUP_BITS, NEAR_LEASE_MS } from '../../../contract/near.ts'
import { MAX_JOURNAL_BYTES, MAX_LOG_BYTES, RECORD_BYTES } from '../../../contract/tags.ts'
import { FORMAT, VERSION_LEAD } from '../format.ts'
import { RECORDS } from './records.ts'
import { growingScript, type Script, vitalScript } from './script.ts'

export const ID_BYTES = 12
const HOLDER_BYTES = ID_BYTES + 24
const RECORDS_PER_PAGE = 4 * MAX_BATCH

/**
 * A partition is one hash, so that it is evicted or migrated whole.
 *
 *     state             stamp; as f64: epoch, the log's end, its start and its bytes, birth, notices, tenures, whether
 *                       there are journals; then each holder's id, tenure, serial number and expiry
 *     1, 2, …           the log's records: JSON lists of tags
 *     @<holder>         its interests
 *     journals, watermarks     MessagePack tables
 *     j<epoch>:1, …     a journal's records
 *
 * A script makes its functions anew on each call, so what every invalidation runs is pasted in instead.
 */
const STATE = `struct.pack('<c8ddddddddc0', stamp, epoch, last, first, bytes, born, sequence, tenures, hasJournals, holders)`
const SAVE_STATE = `redis.call('HSET', logKey, 'state', ${STATE})`

/** Needs `logKey`. */
export const OPEN_LOG = `
local state = redis.call('HGET', logKey, 'state')
local epoch, last, first, bytes, born, sequence, tenures, hasJournals, holders = micros, 0, 0, 0, now, 0, 0, 0, ''
if state and state:sub(1, 8) == stamp then
  local holdersAt
  epoch, last, first, bytes, born, sequence, tenures, hasJournals, holdersAt = struct.unpack('<dddddddd', state, 9)
  holders = state:sub(holdersAt)
else
  ${SAVE_STATE}
  -- Field by field, since a migrating slot refuses to write to a key that the script has just deleted.
  for _, field in ipairs(redis.call('HKEYS', logKey)) do
    if field ~= 'state' then redis.call('HDEL', logKey, field) end
  end
end
`

/** Makes room for one more record in a log whose variables and fields start with these. */
const makeRoom = (variables: string, fields: string, record: string, maxBytes: number): string => `
${variables}last, ${variables}bytes = ${variables}last + 1, ${variables}bytes + #${record} + ${RECORD_BYTES}
while ${variables}bytes > ${maxBytes} and ${variables}first + 1 < ${variables}last do
  ${variables}first = ${variables}first + 1
  local field = ${fields}string.format('%d', ${variables}first)
  ${variables}bytes = ${variables}bytes - #(redis.call('HGET', logKey, field) or '') - ${RECORD_BYTES}
  redis.call('HDEL', logKey, field)
end
`

const TABLES = `
local function getTable(field)
  local packed = redis.call('HGET', logKey, field)
  return packed and cmsgpack.unpack(packed) or {}
end
`

const JOURNALS = `${TABLES}
local journals = getTable('journals')

local function fieldsOf(journal) return string.format('j%d:', journal.epoch) end

-- A part at a time, so as not to block the server. Says whether it is done.
local function dropJournal(journal, records)
  local stop = math.min(journal.last, journal.first + records)
  for number = journal.first + 1, stop do redis.call('HDEL', logKey, fieldsOf(journal) .. string.format('%d', number)) end
  journal.first = stop
  return stop == journal.last
end

local function saveJournals()
  redis.call('HSET', logKey, 'journals', cmsgpack.pack(journals))
  hasJournals = next(journals) and 1 or 0
end
`

/**
 * Needs `record`, `channel`, `header`, `body`, and `bits`: for each tag its group bit and, as three more characters of six bits
 * each, its hash. Sets `receipt` to epoch, sequence, end of the log, time and birth, then the id and expiry of each
 * holder that must answer. A notice is the header, the length of the receipt (u32), the receipt and the body.
 */
export const ANNOUNCE = `
local awaited = ''
for at = 1, #holders, ${HOLDER_BYTES} do
  local id, _, _, expiry = struct.unpack('<c${ID_BYTES}ddd', holders, at)
  if expiry > now then
    local isInterested = bits == ''
    local interests = not isInterested and redis.call('HGET', logKey, '@' .. id)
    for index = 1, interests and #bits or 0, 4 do
      local group, high, middle, low = bits:byte(index, index + 3)
      local own = ${GROUP_BITS} + (high * 4096 + middle * 64 + low) % (#interests * 8 - ${GROUP_BITS})
      isInterested = interests:byte(math.floor(group / 8) + 1) % 2^(group % 8 + 1) >= 2^(group % 8)
        and interests:byte(math.floor(own / 8) + 1) % 2^(own % 8 + 1) >= 2^(own % 8)
      if isInterested then break end
    end
    if isInterested then awaited = awaited .. id .. struct.pack('<d', expiry) end
  end
end
if awaited ~= '' then sequence = sequence + 1 end
if bits ~= '' then
  if hasJournals == 1 then
    ${JOURNALS}
    local tags = cjson.decode(record)
    for prefix, journal in pairs(journals) do
      local own = {}
      for _, tag in ipairs(tags) do
        if tag:sub(1, #prefix) == prefix or journal.hasTags and tag:sub(1, 1) == '${TAG_PREFIX}' then own[#own + 1] = tag end
      end
      if journal.expiry <= now then
        if dropJournal(journal, ${MAX_BATCH}) then journals[prefix] = nil end
      elseif #own > 0 then
        own = cjson.encode(own)
        ${makeRoom('journal.', 'fieldsOf(journal) .. ', 'own', MAX_JOURNAL_BYTES)}
        redis.call('HSET', logKey, fieldsOf(journal) .. string.format('%d', journal.last), own)
      end
    end
    saveJournals()
  end
  ${makeRoom('', '', 'record', MAX_LOG_BYTES)}
  redis.call('HSET', logKey, string.format('%d', last), record, 'state', ${STATE})
elseif awaited ~= '' then
  ${SAVE_STATE}
end
local receipt = struct.pack('<dddddc0', epoch, sequence, last, now, born, awaited)
if awaited ~= '' then redis.call('PUBLISH', channel, header .. struct.pack('<I4', #receipt) .. receipt .. body) end
`

/** KEYS: the log, then any others. */
const logScript = (body: string, make = vitalScript): Script => make(`local logKey = KEYS[1]${OPEN_LOG}${body}`)

/** Needs the position in ARGV 2 and 3. Gives epoch, start of the page and end of the log (f64 each), then the records. */
const READ_PAGE = `
local function readPage(fields, epoch, first, last)
  local from = tonumber(ARGV[2]) == epoch and math.min(last, math.max(first, tonumber(ARGV[3]))) or last
  local wanted = {}
  for number = from + 1, math.min(last, from + ${RECORDS_PER_PAGE}) do wanted[#wanted + 1] = fields .. string.format('%d', number) end
  local records = #wanted > 0 and table.concat(redis.call('HMGET', logKey, unpack(wanted)), ',') or ''
  return struct.pack('<ddd', epoch, from, last) .. '[' .. records .. ']'
end
`

/**
 * KEYS: the log and the versions. ARGV: stamp, epoch, position, how long to keep each version as JSON (0 for ever), and
 * the tags as JSON. Reply: the page, then a version (f64) for each tag.
 */
export const PIN = logScript(
  `${READ_PAGE}
local versions = {}
if #KEYS > 1 then
  local keeps, found, lapsed = cjson.decode(ARGV[4]), redis.call('MGET', unpack(KEYS, 2)), {}
  local lead, none = '${VERSION_LEAD}' .. stamp, struct.pack('<d', 0)
  local fresh = struct.pack('<d', micros)
  for i = 1, #KEYS - 1 do
    local key, value, keep = KEYS[i + 1], found[i], string.format('%d', keeps[i])
    if value and value:sub(1, #lead) == lead then
      versions[i] = value:sub(#lead + 1)
      if keeps[i] > 0 then redis.call('PEXPIRE', key, keep, 'GT') end
    else
      local hasGuards, isGuarded = value and value:byte(1) == ${FORMAT}, false
      if hasGuards then
        ${RECORDS}
        isGuarded = find(parse(value), 'G')
      end
      versions[i] = (isGuarded or full) and none or fresh
      if versions[i] == fresh then
        if hasGuards then lapsed[#lapsed + 1] = i end
        if keeps[i] > 0 then redis.call('SET', key, lead .. fresh, 'PX', keep) else redis.call('SET', key, lead .. fresh) end
      end
    end
  end
  if #lapsed > 0 then
    local tags = cjson.decode(ARGV[5])
    for index, i in ipairs(lapsed) do lapsed[index] = tags[i] end
    local record = cjson.encode(lapsed)
    ${makeRoom('', '', 'record', MAX_LOG_BYTES)}
    redis.call('HSET', logKey, string.format('%d', last), record, 'state', ${STATE})
  end
end
return { readPage('', epoch, first, last), table.concat(versions) }
`,
  growingScript,
)

/** ARGV: stamp, epoch, position, key prefix, keep ms, whether it takes tags. Reply: the page. */
export const JOURNAL = logScript(`${JOURNALS}${READ_PAGE}
local journal, hasTags = journals[ARGV[4]], ARGV[6] == '1'
if journal and (journal.expiry <= now or hasTags and not journal.hasTags) then
  dropJournal(journal, math.huge)
  journal = nil
end
journal = journal or { epoch = micros, first = 0, last = 0, bytes = 0, expiry = 0, hasTags = hasTags }
if journal.expiry < now + ARGV[5] / 2 then
  journal.expiry, journals[ARGV[4]] = now + ARGV[5], journal
  saveJournals()
  ${SAVE_STATE}
end
return readPage(fieldsOf(journal), journal.epoch, journal.first, journal.last)
`)

/** ARGV: stamp and, to advance some, their epoch, time and names as JSON. Reply: MessagePack of epoch, time and all. */
export const WATERMARKS = logScript(`${TABLES}
local watermarks, listed = getTable('watermarks'), {}
if tonumber(ARGV[2] or '') == epoch then
  for _, name in ipairs(cjson.decode(ARGV[4])) do watermarks[name] = math.max(watermarks[name] or 0, tonumber(ARGV[3])) end
  redis.call('HSET', logKey, 'watermarks', cmsgpack.pack(watermarks))
end
for name, at in pairs(watermarks) do listed[#listed + 1] = { name, at } end
return cmsgpack.pack({ epoch, now, listed })
`)

/** Takes out the holder that ARGV names, as `own`, and removes those whose leases have run out. */
const WITHOUT_HOLDER = `
local others, own = {}
for at = 1, #holders, ${HOLDER_BYTES} do
  local id, tenure, serial, expiry = struct.unpack('<c${ID_BYTES}ddd', holders, at)
  if expiry <= now then redis.call('HDEL', logKey, '@' .. id)
  elseif id == ARGV[2] then own = { tenure = tenure, serial = serial }
  else others[#others + 1] = holders:sub(at, at + ${HOLDER_BYTES - 1}) end
end
local serial = tonumber(ARGV[3])
`

/** ARGV: stamp, holder, serial number, interests. Reply: epoch, sequence, tenure, end of the log, time (f64 each). */
export const HOLD = logScript(`${WITHOUT_HOLDER}
if not own then
  tenures = tenures + 1
  own = { tenure = tenures, serial = 0 }
end
if serial > own.serial then redis.call('HSET', logKey, '@' .. ARGV[2], ARGV[4]) end
others[#others + 1] = struct.pack('<c${ID_BYTES}ddd', ARGV[2], own.tenure, math.max(serial, own.serial), now + ${NEAR_LEASE_MS})
holders = table.concat(others)
${SAVE_STATE}
return struct.pack('<ddddd', epoch, sequence, own.tenure, last, now)
`)

/** ARGV: stamp, holder, serial number. */
export const LEAVE = logScript(`${WITHOUT_HOLDER}
if own and own.serial > serial then return 0 end
redis.call('HDEL', logKey, '@' .. ARGV[2])
holders = table.concat(others)
${SAVE_STATE}
return 0
`)
