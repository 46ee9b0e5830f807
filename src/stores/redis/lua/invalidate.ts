import { CONTEST_MS, TOMBSTONE_MS } from '../../../contract/entries.ts'
import { GUARD_MS } from '../../../contract/tags.ts'
import { BODY_AT, FORMAT, IDENTITY_BYTES, TOKEN_AT } from '../format.ts'
import { ANNOUNCE, ID_BYTES, OPEN_LOG } from './log.ts'
import { GUARDS, RECORDS } from './records.ts'
import { vitalScript } from './script.ts'

/** This many reads raise a key's frequency from 5, which new entries have, to about 11. */
const BOOSTING_READS = 200
const KEYS_PER_READ = 32
const SMALL_ENTRY_BYTES = 4_096

/** Follows the rules that `Offer` in the store contract sets out. */
const CONTESTS = `
local function readContest(record)
  local versioned, expiry, version, dataAt = struct.unpack('<c1dBc0', record.body, ${IDENTITY_BYTES + 1})
  local best = expiry > 0 and { version = version, expiry = expiry, data = record.body:sub(dataAt) } or nil
  return { slot = record.body:sub(1, ${TOKEN_AT}), ticket = tokenOf(record), versioned = versioned == '1', best = best }
end

local function contestRecord(contest)
  local best = contest.best or { version = '', expiry = 0, data = '' }
  local fields = struct.pack('<c1dB', contest.versioned and '1' or '0', best.expiry, #best.version)
  local body = contest.slot .. contest.ticket .. fields .. best.version .. best.data
  return { kind = 'C', expiry = issuedAt(contest.ticket) + ${CONTEST_MS}, body = body }
end

local function nextContest(contest, change, guardCount, held)
  local enter, offer, version = change.enter, change.offer, change.version or ''
  if enter then
    local slot = stamp .. struct.pack('<I4', enter.shape)
    if guardCount == 1 then return { slot = slot, ticket = newToken(change.guard), versioned = enter.versioned } end
    return contest and contest.versioned and enter.versioned and contest.slot == slot and contest or nil
  end
  if not (offer and held and contest and contest.ticket == offer.ticket) then return nil end
  if contest.best and contest.best.version == version then return nil end
  if not contest.best or contest.best.version < version then
    contest.best = { version = version, data = ARGV[offer.argument], expiry = issuedAt(contest.ticket) + offer.ttlMs }
  end
  return contest
end
`

/** Reading many small entries whole is cheaper than reading the start of each. The first large one ends that. */
const READ_STARTS = `
local starts, read, isSmall = {}, 0, true
while isSmall and read < count do
  local found = redis.call('MGET', unpack(keys, read + 1, math.min(read + ${KEYS_PER_READ}, count)))
  for i = 1, #found do
    local entry = found[i] or ''
    starts[read + i], isSmall = entry, isSmall and #entry < ${SMALL_ENTRY_BYTES}
  end
  read = read + #found
end
for i = read + 1, count do
  local start = redis.pcall('GETRANGE', keys[i], '0', '${BODY_AT + ID_BYTES}')
  starts[i] = type(start) == 'string' and start or ''
end
`

/**
 * Guards and tombstones come first in an entry, so its start shows whether the rest needs reading. This deals with the
 * entries that are just deleted or get a lone guard, and lists the others as `intricate`.
 */
const SIMPLE_CHANGES = `${READ_STARTS}
local sub, doomed, kept, intricate = string.sub, {}, {}, {}
if changes then
  local uses, guarded, loneGuard = {}, {}, struct.pack('<Bc1dI4', ${FORMAT}, 'G', now + ${GUARD_MS}, ${ID_BYTES})
  for i = 1, count do uses[keys[i]] = (uses[keys[i]] or 0) + 1 end
  for i = 1, count do
    local key, change = keys[i], changes[i]
    local first = sub(starts[i], 2, 2)
    local isPlain = uses[key] == 1 and not (change.version or change.enter or change.offer or change.lapses)
    held[i], kept[key] = struct.pack('<c1d', '0', change.guard and now + ${GUARD_MS} or 0), (first == 'G' or first == 'T') and first
    if isPlain and first == 'G' and sub(starts[i], ${BODY_AT + 1}) == change.release then
      held[i], doomed[#doomed + 1] = '1' .. sub(starts[i], 3, 10), key
    elseif kept[key] or not isPlain then intricate[#intricate + 1] = i
    elseif not change.guard then doomed[#doomed + 1] = key
    else guarded[#guarded + 1], guarded[#guarded + 2] = key, loneGuard .. change.guard end
  end
  if #guarded > 0 then redis.call('MSET', unpack(guarded)) end
else
  for i = 1, count do
    local first = sub(starts[i], 2, 2)
    if first == 'G' or first == 'T' then intricate[#intricate + 1], kept[keys[i]] = i, true
    else doomed[#doomed + 1] = keys[i] end
  end
end
for i = count + 1, #keys - 1 do doomed[#doomed + 1] = keys[i] end
if #doomed > 0 then redis.call('DEL', unpack(doomed)) end
`

const INTRICATE_CHANGES = `${RECORDS}${GUARDS}${CONTESTS}
local states = {}

local function readState(entry)
  local state = { guards = {} }
  for _, record in ipairs(parse(entry)) do
    if record.kind == 'G' then state.guards[record.body] = record.expiry
    elseif record.kind == 'T' then state.tombstone = record
    elseif record.kind == 'C' then state.contest = readContest(record) end
  end
  return state
end

local function apply(state, change)
  local wasHeld = changeGuards(state.guards, change)
  if change.version and (not state.tombstone or change.version >= state.tombstone.body) then
    state.tombstone = { kind = 'T', expiry = now + ${TOMBSTONE_MS}, body = change.version }
  end
  local guardCount = countLive(state.guards)
  state.isAbandoned = change.lapses and guardCount == 1
  local contest = nextContest(state.contest, change, guardCount, wasHeld)
  local best = guardCount == 0 and contest and contest.best
  state.contest = guardCount > 0 and contest or nil
  state.winner = best and (not state.tombstone or best.version >= state.tombstone.body)
    and { kind = 'V', expiry = best.expiry, body = contest.slot .. contest.ticket .. best.data } or nil
  return wasHeld, change.enter and contest and contest.ticket
end

for _, i in ipairs(intricate) do
  local key = keys[i]
  states[key] = states[key] or readState(kept[key] and redis.call('MGET', key)[1])
  local change, guards = changes and changes[i] or {}, states[key].guards
  local removed = guards[change.release]
  local wasHeld, ticket = apply(states[key], change)
  if changes then held[i] = struct.pack('<c1d', wasHeld and '1' or '0', removed or guards[change.guard] or 0) end
  if ticket then reply[#reply + 1], reply[#reply + 2] = i - 1, ticket end
end
for key, state in pairs(states) do
  local records = {}
  for token, expiry in pairs(state.guards) do records[#records + 1] = { kind = 'G', expiry = expiry, body = token } end
  records[#records + 1] = state.tombstone
  records[#records + 1] = state.contest and contestRecord(state.contest)
  records[#records + 1] = state.winner
  save(key, records, state.isAbandoned)
end
`

/**
 * KEYS: the entries or tags to change and, to announce in the same step, keys to delete and the log.
 * ARGV: stamp, the number of changes, those as JSON unless all are plain, whether to boost guards, the five arguments of
 * an announcement or as many empty ones, then offers' data.
 * Reply: '', or the receipt. Unless all changes were plain, a list of that, per change
 * 1 or 0 and the expiry (f64) of the guard that it placed or removed, or 0, and each ticket after its index.
 */
export const INVALIDATE = vitalScript(`
local keys, count = KEYS, tonumber(ARGV[2])
local changes = ARGV[3] ~= '' and cjson.decode(ARGV[3])
local held, reply = changes and {}, changes and { '', '' }
${SIMPLE_CHANGES}
if #intricate > 0 then ${INTRICATE_CHANGES} end
if changes then reply[2] = table.concat(held) end
for i = 1, ARGV[4] == '1' and changes and count or 0 do
  -- Only for a key's first guard, since each read copies all of its guards.
  if changes[i].guard and kept[keys[i]] ~= 'G' then
    local repeated = {}
    for read = 1, ${BOOSTING_READS} do repeated[read] = keys[i] end
    redis.call('MGET', unpack(repeated))
    kept[keys[i]] = 'G'
  end
end
if ARGV[5] == '' then return reply or '' end

local logKey, record, channel, header, bits, body = keys[#keys], ARGV[5], ARGV[6], ARGV[7], ARGV[8], ARGV[9]
${OPEN_LOG}${ANNOUNCE}
if changes then reply[1] = receipt end
return reply or receipt
`)
