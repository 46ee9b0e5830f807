import { MAX_JOURNAL_BYTES } from '../../../contract/journals.ts'
import { MAX_BATCH, TAG_PREFIX } from '../../../contract/layout.ts'
import { LOG, PAGES } from './log.ts'
import { vitalScript } from './script.ts'

/** Functions on a partition's journals, which are a table by key prefix. */
const JOURNALS = `
local function readJournals(log)
  local packed = redis.call('HGET', log.key, 'journals')
  return packed and cmsgpack.unpack(packed) or {}
end

local function saveJournals(log, journals)
  log.hasJournals = next(journals) and 1 or 0
  saveLog(log, 'journals', cmsgpack.pack(journals))
end

local function stemOf(journal) return string.format('j%d:', journal.epoch) end

-- Says whether that was all of them.
local function dropRecords(log, journal, count)
  local stop = math.min(journal.last, journal.first + count)
  for number = journal.first + 1, stop do redis.call('HDEL', log.key, string.format('%s%d', stemOf(journal), number)) end
  journal.first = stop
  return stop == journal.last
end
`

/** KEYS: the log. ARGV: stamp, epoch, position, key prefix, keep ms, whether it takes tags. Reply: the page. */
export const READ_JOURNAL = vitalScript(`${LOG}${PAGES}${JOURNALS}
local log = openLog(KEYS[1])
local journals, hasTags = readJournals(log), ARGV[6] == '1'
local journal = journals[ARGV[4]]
if journal and (--[[@journal-ended]] journal.expiry <= now or hasTags and not journal.hasTags) then
  dropRecords(log, journal, math.huge)
  journal = nil
end
journal = journal or { epoch = micros, first = 0, last = 0, bytes = 0, expiry = 0, hasTags = hasTags }
if journal.expiry < now + ARGV[5] / 2 then
  journal.expiry, journals[ARGV[4]] = now + ARGV[5], journal
  saveJournals(log, journals)
end
return readPage(log.key, stemOf(journal), journal, ARGV[2], ARGV[3])
`)

/** KEYS: the log. ARGV: stamp, the announced tags as JSON. An ended journal goes a part at a time, so as not to block. */
export const ADD_TO_JOURNALS = vitalScript(`${LOG}${JOURNALS}
local log, tags = openLog(KEYS[1]), cjson.decode(ARGV[2])
local journals = readJournals(log)
for prefix, journal in pairs(journals) do
  local own = {}
  for _, tag in ipairs(tags) do
    if tag:sub(1, #prefix) == prefix or journal.hasTags and tag:sub(1, 1) == '${TAG_PREFIX}' then own[#own + 1] = tag end
  end
  if journal.expiry <= now then
    if dropRecords(log, journal, ${MAX_BATCH}) then journals[prefix] = nil end
  elseif #own > 0 then
    local record = cjson.encode(own)
    redis.call('HSET', log.key, makeRoom(log.key, stemOf(journal), journal, record, ${MAX_JOURNAL_BYTES}), record)
  end
end
saveJournals(log, journals)
return 0
`)
