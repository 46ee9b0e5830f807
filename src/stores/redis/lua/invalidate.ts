import { CONTEST_MS, TOMBSTONE_MS } from '../../../core/store.ts'
import { IDENTITY_BYTES, TOKEN_AT } from '../format.ts'
import { BOARD } from './board.ts'
import { GUARDS, RECORDS } from './records.ts'
import { vitalScript } from './script.ts'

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

/**
 * KEYS: the entries, then the board and its head if the same step is to announce.
 * ARGV: stamp, number of entries, channel, writer, a JSON change per entry or '' if all are plain, offers' data.
 * Reply: the receipt or ''; then, unless all were plain, 1 or 0 per entry, and a ticket or '' per entry.
 */
export const INVALIDATE = vitalScript(`${BOARD}
local count, KEYS = tonumber(ARGV[2]), KEYS
local changes = ARGV[5] ~= '' and cjson.decode(ARGV[5])
local reply = { '', '' }

local function finish()
  if KEYS[count + 1] then
    openBoard(KEYS[count + 1], KEYS[count + 2])
    reply[1] = announce(ARGV[3], ARGV[4], function() return { unpack(KEYS, 1, count) } end)
  end
  return reply
end

-- Guards and tombstones come first in an entry, so its second byte shows whether it can simply be deleted.
local try, doomed, kept = redis.pcall, {}, {}
for i = 1, count do
  local first = try('GETRANGE', KEYS[i], '1', '1')
  if first == 'G' or first == 'T' then kept[KEYS[i]] = true elseif not changes then doomed[#doomed + 1] = KEYS[i] end
end
if #doomed > 0 then redis.call('DEL', unpack(doomed)) end
if #doomed == count then return finish() end
${RECORDS}${GUARDS}${CONTESTS}
local states, held = {}, {}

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
  local contest = nextContest(state.contest, change, guardCount, wasHeld)
  local best = guardCount == 0 and contest and contest.best
  state.contest = guardCount > 0 and contest or nil
  state.winner = best and (not state.tombstone or best.version >= state.tombstone.body)
    and { kind = 'V', expiry = best.expiry, body = contest.slot .. contest.ticket .. best.data } or nil
  return wasHeld, change.enter and contest and contest.ticket or ''
end

for i = 1, count do
  local key = KEYS[i]
  if changes or kept[key] then
    states[key] = states[key] or readState(kept[key] and redis.call('MGET', key)[1])
    local wasHeld, ticket = apply(states[key], changes and changes[i] or {})
    if changes then held[i], reply[i + 2] = wasHeld and '1' or '0', ticket end
  end
end
for key, state in pairs(states) do
  local records = {}
  for token, expiry in pairs(state.guards) do records[#records + 1] = { kind = 'G', expiry = expiry, body = token } end
  records[#records + 1] = state.tombstone
  records[#records + 1] = state.contest and contestRecord(state.contest)
  records[#records + 1] = state.winner
  save(key, records)
end

reply[2] = table.concat(held)
return finish()
`)
