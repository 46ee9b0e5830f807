import { HANDOFF_MS } from '../../../contract/entries.ts'
import { BODY_AT, IDENTITY_BYTES, TOKEN_AT } from '../format.ts'
import { RECORDS } from './records.ts'
import { growingScript, vitalScript } from './script.ts'

/**
 * KEYS: the entries and, on one server, tags and the log.
 * ARGV: stamp, nonce, lease ms, a shape (u32) per entry, JSON of [rejected, awaited] by position or ''.
 * Reply: a letter per entry, the new token, what each tag holds, the start of the log's state, then details for the
 * entries that have any.
 */
export const ACQUIRE = growingScript(`${RECORDS}
local nonce, expiry, shapes = ARGV[2], now + ARGV[3], ARGV[4]
local notes = ARGV[5] == '' and {} or cjson.decode(ARGV[5])
local token, expiresAt = newToken(nonce), expiryText(expiry)
local entries = redis.call('MGET', unpack(KEYS))
local letters, reply, written, count = {}, { '', token }, {}, math.floor(#shapes / 4)
for i = count + 1, #KEYS - 1 do reply[#reply + 1] = entries[i] or '' end
if #KEYS > count then reply[#reply + 1] = (redis.call('HGET', KEYS[#KEYS], 'state') or ''):sub(1, 24) end

local function take(key, records, slot, note)
  if --[[@guard-forbids-lease]] find(records, 'G') then return 'g' end
  local value, lease = find(records, 'VH', --[[@value-shape]] slot), find(records, 'LW', slot)
  if value and --[[@not-rejected]] tokenOf(value) ~= note[1] and (value.kind == 'V' or --[[@awaited-handoff]] tokenOf(value) == note[2]) then
    reply[#reply + 1] = struct.pack('<d', value.expiry - now) .. value.body
    return value.kind == 'V' and 'v' or 'h'
  end
  if lease then
    reply[#reply + 1] = tokenOf(lease)
    if --[[@own-nonce]] tokenOf(lease):sub(1, #nonce) == nonce then return 'o' end
    if lease.kind == 'L' then
      lease.kind = 'W'
      written[key] = save(key, records)
    end
    return 'b'
  end
  if full then return 'f' end
  records[#records + 1] = { kind = 'L', expiry = expiry, body = slot .. token }
  written[key] = save(key, records)
  return 'l'
end

local sub, call, lastShape, loneLease = string.sub, redis.call
for i = 1, count do
  local key = KEYS[i]
  local entry, shape = --[[@own-leases]] written[key] or entries[i], sub(shapes, 4 * i - 3, 4 * i)
  if entry or full then
    letters[i] = take(key, parse(entry), stamp .. shape, notes[tostring(i)] or {})
  else
    if shape ~= lastShape then
      lastShape = shape
      loneLease = FORMAT .. struct.pack('<c1dI4', 'L', expiry, ${IDENTITY_BYTES}) .. stamp .. shape .. token
    end
    call('SET', key, loneLease, 'PXAT', expiresAt)
    letters[i], written[key] = 'l', loneLease
  end
end
reply[1] = table.concat(letters)
return reply
`)

/** ARGV: stamp, lease ms, then per key an entry whose one record has the lease's stamp, shape and token. */
export const RENEW = vitalScript(`${RECORDS}
for i, key in ipairs(KEYS) do
  local records = parse(redis.call('MGET', key)[1])
  local lease = find(records, 'LW', --[[@renewed-identity]] ARGV[i + 2]:sub(${BODY_AT + 1}))
  if lease then
    lease.expiry = now + ARGV[2]
    save(key, records)
  end
end
return 0
`)

/**
 * ARGV: stamp; one text with each key's mode, version and expiry in digits (the last two end in a zero byte); then per
 * key an entry that holds just the new value. The modes are V for a value, H for a handoff, R to end the lease alone,
 * and D to drop the earlier value too.
 * Reply: 1 or 0 per key.
 */
export const FILL = growingScript(`${RECORDS}
local entries = redis.call('MGET', unpack(KEYS))
local accepted, written, at = {}, {}, 1

local function fill(key, records, mode, expiry, version, body)
  local lease = find(records, 'LW', --[[@fill-identity]] body:sub(1, ${IDENTITY_BYTES}))
  if not lease then return false end
  local earlier, tombstone = find(records, 'VH', body:sub(1, ${TOKEN_AT})), find(records, 'T')
  local hasData = mode == 'V' or mode == 'H'
  local outdated = hasData and tombstone and --[[@outdated-fill]] version < tombstone.body
  if earlier and --[[@drop-earlier]] mode ~= 'R' then earlier.expiry = 0 end
  if mode == 'H' then expiry = --[[@handoff-waiters]] lease.kind == 'W' and math.min(expiry, now + ${HANDOFF_MS}) or 0 end
  lease.kind, lease.body, lease.expiry = mode, body, hasData and not outdated and not full and expiry or 0
  written[key] = save(key, records) or ''
  return not outdated
end

local unpackTerms, sub, call = struct.unpack, string.sub, redis.call
for i, key in ipairs(KEYS) do
  local filled, mode, version, expiry = ARGV[i + 2]
  mode, version, expiry, at = unpackTerms('<c1ss', ARGV[2], at)
  local entry = written[key] or entries[i]
  -- The usual case: the key holds this lease and nothing else, so its own expiry shows that the lease is live.
  if mode == 'V' and not full and entry and #entry == ${BODY_AT + IDENTITY_BYTES}
    and --[[@lone-lease-identity]] sub(entry, ${BODY_AT + 1}) == sub(filled, ${BODY_AT + 1}, ${BODY_AT + IDENTITY_BYTES}) then
    accepted[i], written[key] = '1', filled
    call('SET', key, filled, 'PXAT', expiry)
  else
    local body = sub(filled, ${BODY_AT + 1})
    accepted[i] = fill(key, parse(entry), mode, struct.unpack('<d', filled, 3), version, body) and '1' or '0'
  end
end
return table.concat(accepted)
`)
