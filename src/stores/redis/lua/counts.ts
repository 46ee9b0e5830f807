import { WRITER_MEMORY_MS } from '../../../core/store.ts'
import { growingScript, vitalScript } from './script.ts'

/**
 * A shard of write-behind counters is one hash, without expiry. Its content is the user's data, so every later release
 * must read this format.
 *
 *     state            JSON: format (1), batches (oldest first: id, stamp, openedAt, size, flusher, leaseUntil)
 *     <batch>|<field>  an amount
 *     @<writer>        its last serial, the time of it, and `refused`, `opened` or the stamp of the batch that it joined
 */
const SHARD = `
local key = KEYS[1]
local state = cjson.decode(redis.call('HGET', key, 'state') or '{"format":1,"batches":[]}')
if state.format ~= 1 then return redis.error_reply('ERR These counters were stored by a later release') end
local batches = state.batches
local function saveState() redis.call('HSET', key, 'state', cjson.encode(state)) end
`

/** ARGV: stamp, writer, serial, limit, then field and amount by turns. */
export const ADD_COUNTS = growingScript(`${SHARD}
local writer = '@' .. ARGV[2]
local serial, outcome = (redis.call('HGET', key, writer) or '0 0 opened'):match('(%d+) %d+ (.*)')
if tonumber(ARGV[3]) < tonumber(serial) then return 1 end
if ARGV[3] == serial then
  if outcome == 'refused' then return 0 end
  if outcome == 'opened' or outcome == stamp then return 1 end
  -- The sender learns of a rollback only from the reply, so its first try may have joined a batch that was applied.
  return redis.error_reply('ERR The primary changed during an increment, which counts once or not at all')
end
local function note(outcome) return ARGV[3] .. string.format(' %d ', now) .. outcome end

local batch = batches[#batches]
outcome = stamp
-- After a rollback, a batch that looks open may have been applied already.
if not batch or batch.flusher or batch.stamp ~= stamp then
  batch = { id = ARGV[2] .. string.format('%014x', micros), stamp = stamp, openedAt = math.floor(now), size = 0 }
  batches[#batches + 1], outcome = batch, 'opened'
end
local fields, size, added = {}, 0, 0
for i = 5, #ARGV, 2 do fields[#fields + 1] = batch.id .. '|' .. ARGV[i] end
local amounts = redis.call('HMGET', key, unpack(fields))
for i = 1, #fields do if not amounts[i] then added = added + 1 end end
for _, each in ipairs(batches) do size = size + each.size end
if added > 0 and (full or size + added > tonumber(ARGV[4])) then
  redis.call('HSET', key, writer, note('refused'))
  return 0
end

batch.size = batch.size + added
local update = { 'state', cjson.encode(state), writer, note(outcome) }
for i, field in ipairs(fields) do
  update[2 * i + 3], update[2 * i + 4] = field, string.format('%d', (amounts[i] or 0) + ARGV[2 * i + 4])
end
redis.call('HSET', key, unpack(update))
return 1
`)

/** ARGV: stamp, field. Reply: id, size, age and amount for each batch. */
export const READ_COUNTS = vitalScript(`${SHARD}
local reply = {}
for i, batch in ipairs(batches) do
  reply[i] = { batch.id, batch.size, now - batch.openedAt, redis.call('HGET', key, batch.id .. '|' .. ARGV[2]) or '0' }
end
return reply
`)

/** ARGV: stamp, flusher, lease ms. Reply: nothing; or the id, and JSON of the amounts unless another flusher has it. */
export const TAKE_COUNTS = vitalScript(`${SHARD}
local batch = batches[1]
if not batch then return {} end
if batch.flusher and batch.flusher ~= ARGV[2] and batch.leaseUntil > now then return { batch.id } end
batch.flusher, batch.leaseUntil = ARGV[2], math.floor(now + ARGV[3])
saveState()
local all, amounts, stem = redis.call('HGETALL', key), {}, batch.id .. '|'
for i = 1, #all, 2 do
  if all[i]:sub(1, #stem) == stem then amounts[#amounts + 1] = { all[i]:sub(#stem + 1), all[i + 1] } end
end
return { batch.id, cjson.encode(amounts) }
`)

/** ARGV: stamp, batch. */
export const DROP_COUNTS = vitalScript(`${SHARD}
for i, batch in ipairs(batches) do
  if batch.id == ARGV[2] then
    table.remove(batches, i)
    saveState()
    break
  end
end
local all, stem = redis.call('HGETALL', key), ARGV[2] .. '|'
for i = 1, #all, 2 do
  local isForgotten = all[i]:sub(1, 1) == '@' and all[i + 1]:match(' (%d+)') + ${WRITER_MEMORY_MS} < now
  if isForgotten or all[i]:sub(1, #stem) == stem then redis.call('HDEL', key, all[i]) end
end
return 0
`)
