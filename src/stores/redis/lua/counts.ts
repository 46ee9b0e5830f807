import { LATER_FORMAT, WRITER_MEMORY_MS } from '../../../contract/counters.ts'
import { growingScript, vitalScript } from './script.ts'

/**
 * A shard of write-behind counters is one hash, without expiry. Its content is the user's data, so every later release
 * must read this format.
 *
 *     state            JSON: format (1), batches (oldest first: id, stamp, openedAt, size, flusher, leaseUntil) and,
 *                      optionally, born
 *     <batch>|<field>  an amount
 *     @<writer>        its last serial; the time of it; `refused`, `declined`, `opened` or the stamp of the batch that it
 *                      joined; and, optionally, that addition's answered serial and kept serial
 */
const SHARD = `
local function readState(key)
  local state = cjson.decode(redis.call('HGET', key, 'state') or '{"format":1,"batches":[]}')
  if state.format ~= 1 then error('These counters were ${LATER_FORMAT}') end
  return state
end
`
/** A script holds up every other client, so a shard is walked a page at a time. */
const PAGE_FIELDS = 2_000

/**
 * ARGV: stamp, writer, serial, answered serial, limit, then field and amount by turns. Reply: the outcome, the kept
 * serial, the shard's life or '', then the ids of the pending batches.
 */
export const ADD_COUNTS = growingScript(`${SHARD}
local key, state = KEYS[1], readState(KEYS[1])
local batches, writer = state.batches, '@' .. ARGV[2]
local serial, outcome, answered, kept =
  (redis.call('HGET', key, writer) or '0 0 opened'):match('(%d+) %d+ (%S+) ?(%d*) ?(%d*)')
-- A gap stays on record until the writer has had a reply, or an addition whose reply is lost would hide it.
if answered ~= ARGV[4] then kept = serial end
local function reply(result)
  local list = { result, kept, state.born and stamp .. state.born or '' }
  for i, batch in ipairs(batches) do list[i + 3] = batch.id end
  return list
end
if #ARGV == 5 or tonumber(ARGV[3]) < tonumber(serial) then return reply('added') end
if ARGV[3] == serial then
  if outcome == 'refused' or outcome == 'declined' then return reply(outcome) end
  if outcome == 'opened' or outcome == stamp then return reply('added') end
  -- The sender learns of a rollback only from the reply, so its first try may have joined a batch that was applied.
  return redis.error_reply('ERR The primary changed during an increment, which counts once or not at all')
end
local function note(result) return string.format('%s %d %s %s %s', ARGV[3], now, result, ARGV[4], kept) end
local function turnAway(result)
  redis.call('HSET', key, writer, note(result))
  return reply(result)
end

-- The policy can change at any time. The shard has no expiry, so the volatile policies spare it.
local info = redis.pcall('INFO', 'memory')
local at = type(info) == 'string' and select(2, info:find('maxmemory_policy:', 1, true))
local policy = at and info:match('^%a+', at + 1)
if full or (policy ~= 'noeviction' and policy ~= 'volatile') then return turnAway('declined') end

local batch = batches[#batches]
outcome = stamp
-- After a rollback, a batch that looks open may have been applied already.
if not batch or batch.flusher or batch.stamp ~= stamp then
  batch = { id = ARGV[2] .. string.format('%014x', micros), stamp = stamp, openedAt = math.floor(now), size = 0 }
  outcome = 'opened'
end
local fields, size, added = {}, 0, 0
for i = 6, #ARGV, 2 do fields[#fields + 1] = batch.id .. '|' .. ARGV[i] end
local amounts = redis.call('HMGET', key, unpack(fields))
for i = 1, #fields do if not amounts[i] then added = added + 1 end end
for _, each in ipairs(batches) do size = size + each.size end
if added > 0 and size + added > tonumber(ARGV[5]) then return turnAway('refused') end

if outcome == 'opened' then batches[#batches + 1] = batch end
batch.size, state.born = batch.size + added, state.born or batch.id
local update = { 'state', cjson.encode(state), writer, note(outcome) }
for i, field in ipairs(fields) do
  update[2 * i + 3], update[2 * i + 4] = field, string.format('%d', (amounts[i] or 0) + ARGV[2 * i + 5])
end
redis.call('HSET', key, unpack(update))
return reply('added')
`)

/** ARGV: stamp, field. Reply: id, size, age and amount for each batch. */
export const READ_COUNTS = vitalScript(`${SHARD}
local key, reply = KEYS[1], {}
for i, batch in ipairs(readState(key).batches) do
  reply[i] = { batch.id, batch.size, now - batch.openedAt, redis.call('HGET', key, batch.id .. '|' .. ARGV[2]) or '0' }
end
return reply
`)

/**
 * ARGV: stamp, flusher, cursor, lease ms, and after the first page the batch. Reply: nothing; or the id and, unless
 * another flusher has it, its size, the next cursor and JSON of a page of its amounts. Each page extends the lease.
 */
export const TAKE_COUNTS = vitalScript(`${SHARD}
local key, state = KEYS[1], readState(KEYS[1])
local batch = state.batches[1]
if not batch or (ARGV[5] and batch.id ~= ARGV[5]) then return { ARGV[5] } end
if batch.flusher and batch.flusher ~= ARGV[2] and batch.leaseUntil > now then return { batch.id } end
batch.flusher, batch.leaseUntil = ARGV[2], math.floor(now + ARGV[4])
redis.call('HSET', key, 'state', cjson.encode(state))
local cursor, page = unpack(redis.call('HSCAN', key, ARGV[3], 'COUNT', ${PAGE_FIELDS}))
local amounts, stem = {}, batch.id .. '|'
for i = 1, #page, 2 do
  if page[i]:sub(1, #stem) == stem then amounts[#amounts + 1] = { page[i]:sub(#stem + 1), page[i + 1] } end
end
return { batch.id, batch.size, cursor, #amounts > 0 and cjson.encode(amounts) or '[]' }
`)

/**
 * ARGV: stamp, batch, cursor. Reply: the next cursor. The batch is gone once `state` lacks it, so the amounts that an
 * interrupted drop leaves count for nothing, and the next removes them.
 */
export const DROP_COUNTS = vitalScript(`${SHARD}
local key, state = KEYS[1], readState(KEYS[1])
local batches, isPending = state.batches, {}
for i = #batches, 1, -1 do
  if batches[i].id == ARGV[2] then
    table.remove(batches, i)
    redis.call('HSET', key, 'state', cjson.encode(state))
  else
    isPending[batches[i].id] = true
  end
end
local cursor, page = unpack(redis.call('HSCAN', key, ARGV[3], 'COUNT', ${PAGE_FIELDS}))
for i = 1, #page, 2 do
  local batch = page[i]:match('^([^|]*)|')
  local isForgotten = page[i]:sub(1, 1) == '@' and page[i + 1]:match(' (%d+)') + ${WRITER_MEMORY_MS} < now
  if isForgotten or (batch and not isPending[batch]) then redis.call('HDEL', key, page[i]) end
end
return cursor
`)
