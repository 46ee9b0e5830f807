import { TOMBSTONE_MS, WRITE_LEASE_MS } from '../../../contract/entries.ts'
import { GUARD_MS, MAX_GUARDS } from '../../../contract/tags.ts'
import { BODY_AT, FORMAT, ID_BYTES } from '../format.ts'
import { ANNOUNCE } from './holders.ts'
import { LOG } from './log.ts'
import { RECORDS } from './records.ts'
import { vitalScript } from './script.ts'

/** This many reads raise a key's frequency from 5, which new entries have, to about 11. */
const BOOSTING_READS = 200
const LONE_GUARD_BYTES = BODY_AT + ID_BYTES
/** Of a change: whether its guard stood, the expiry of the guard that it placed or removed or 0, and its ticket. */
const OUTCOME = `'<Bds'`

/**
 * A function that makes a key's changes in order, by all the rules of `EntryChange` and `Offer`, and saves the key. It
 * notes each outcome at its change's `index`. A script makes its functions anew on each call,
 * so those that only this one needs are inside it.
 */
const CHANGE_ENTRY = `
local function changeEntry(key, entry, changes, outcomes)
  ${RECORDS}
  -- All that a change can leave beside those is a write lease, or the value that was offered under one.
  local guards, guardCount, tombstone, left = {}, 0
  for _, record in ipairs(parse(entry)) do
    if record.kind == 'G' then guards[record.body], guardCount = record, guardCount + 1
    elseif record.kind == 'T' then tombstone = record
    elseif record.kind == 'L' then left = record end
  end

  for _, change in ipairs(changes) do
    local token, offer, ticket = change.guard or change.release, change.offer, ''
    local isHeld, removed = token and (guards[token] or guards['']), guards[change.release]
    if change.guard and not guards[token] and guardCount >= ${MAX_GUARDS} then --[[@merge-guards]] token = '' end
    if token then
      guardCount = guardCount + (change.guard and 1 or 0) - (guards[token] and 1 or 0)
      guards[token] = change.guard and { kind = 'G', expiry = now + ${GUARD_MS}, body = token }
    end
    local isNewest = not tombstone or (change.version or '') >= tombstone.body
    if change.version and --[[@newer-tombstone]] isNewest then
      tombstone = { kind = 'T', expiry = now + ${TOMBSTONE_MS}, body = change.version }
    end
    if change.takeLease and --[[@lone-guard]] guardCount == 1 then
      ticket = newToken(token)
      left = { kind = 'L', expiry = now + ${WRITE_LEASE_MS}, body = stamp .. struct.pack('<I4', change.takeLease.shape) .. ticket }
    elseif offer and left and left.kind == 'L' and --[[@offer-ticket]] tokenOf(left) == offer.ticket and --[[@outdated-offer]] isNewest then
      left = { kind = 'V', expiry = issuedAt(offer.ticket) + offer.ttlMs, body = left.body .. ARGV[offer.argument] }
    else left = --[[@revoke-write-lease]] nil end
    local guard = removed or guards[change.guard]
    outcomes[change.index] = struct.pack(${OUTCOME}, isHeld and 1 or 0, guard and guard.expiry or 0, ticket)
  end

  local records = {}
  for _, guard in pairs(--[[@all-guards]] guards) do records[#records + 1] = guard end
  records[#records + 1] = tombstone
  records[#records + 1] = --[[@left-record]] left
  save(key, records, changes[#changes].lapses and guardCount == 1)
end
`

/**
 * KEYS: the entries or tags to change and, to announce in the same step, keys to delete and the log.
 * ARGV: stamp, the changes as JSON, whether to boost guards, the five arguments of `announce` or as many empty ones, then
 * offers' data.
 * Reply: each change's outcome and, after an announcement, whether the log has journals (u8) and the receipt.
 */
export const INVALIDATE = vitalScript(`${CHANGE_ENTRY}${LOG}${ANNOUNCE}
-- Guards and tombstones come first in an entry, so its start shows whether anything in it outlasts a change.
local function readLasting(key)
  local start = redis.pcall('GETRANGE', key, '0', '${LONE_GUARD_BYTES}')
  local kind = start ~= '' and not start.err and start:sub(2, 2)
  if --[[@guards-outlast]] kind ~= 'G' and --[[@tombstone-outlasts]] kind ~= 'T' then return false end
  return #start > ${LONE_GUARD_BYTES} and redis.call('MGET', key)[1] or start
end

local changes, entries, queues, outcomes, boosted = cjson.decode(ARGV[2]), {}, {}, {}, {}
local loneGuard = struct.pack('<Bc1dI4', ${FORMAT}, 'G', now + ${GUARD_MS}, ${ID_BYTES})
local placed, untouched = struct.pack(${OUTCOME}, 0, now + ${GUARD_MS}, ''), struct.pack(${OUTCOME}, 0, 0, '')
-- Most changes delete a key, or place or lift its only guard. The others are queued by key.
for i = 1, #changes do
  local key, change = KEYS[i], changes[i]
  local entry = --[[@earlier-change]] entries[key]
  if entry == nil then entry = readLasting(key) end
  local isGuarded = entry and entry:sub(2, 2) == 'G'
  local liftsLoneGuard = isGuarded and #entry == ${LONE_GUARD_BYTES} and --[[@own-guard]] entry:sub(${BODY_AT + 1}) == change.release
  -- Only a key's first guard is boosted, since each read copies all of them.
  if ARGV[3] == '1' and change.guard and not isGuarded and not queues[key] then boosted[#boosted + 1] = key end
  if queues[key] or entry and --[[@other-records]] not liftsLoneGuard or change.version or change.takeLease or change.offer or change.lapses then
    entries[key], queues[key], change.index = entry, queues[key] or {}, i
    table.insert(queues[key], change)
  elseif --[[@places-guard]] change.guard then entries[key], outcomes[i] = loneGuard .. change.guard, placed
  else entries[key], outcomes[i] = false, entry and '\\1' .. entry:sub(3, 10) .. '\\0' or untouched end
end

local doomed, guarded = { --[[@id-versions]] unpack(KEYS, #changes + 1, #KEYS - 1) }, {}
for key, entry in pairs(entries) do
  if queues[key] then changeEntry(key, entry, queues[key], outcomes)
  elseif entry then guarded[#guarded + 1], guarded[#guarded + 2] = key, entry
  else doomed[#doomed + 1] = key end
end
if --[[@delete-keys]] #doomed > 0 then redis.call('DEL', unpack(doomed)) end
if #guarded > 0 then redis.call('MSET', unpack(guarded)) end
for _, key in ipairs(boosted) do
  local repeated = {}
  for read = 1, ${BOOSTING_READS} do repeated[read] = key end
  redis.call('MGET', unpack(repeated))
end

if ARGV[4] == '' then return table.concat(outcomes) end
local log = openLog(KEYS[#KEYS])
return table.concat(outcomes) .. string.char(--[[@has-journals]] log.hasJournals) .. announce(log, unpack(ARGV, 4, 8))
`)
