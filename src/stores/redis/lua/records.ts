import { FORMAT, HEADER_BYTES, IDENTITY_BYTES, TOKEN_AT } from '../format.ts'

/** A lapsed guard stays this long, so that a load which began under it is not stored. */
const LAPSED_GUARD_MS = 86_400_000

/** Functions on the entries that format.ts describes. A `slot` is a stamp and a shape. */
export const RECORDS = `
local FORMAT = string.char(${FORMAT})

local function parse(entry)
  local records = {}
  if not entry or entry:byte(1) ~= ${FORMAT} then return records end
  local at = 2
  while at + ${HEADER_BYTES - 1} <= #entry do
    local kind, expiry, length, bodyAt = struct.unpack('<c1dI4', entry, at)
    at = bodyAt + length
    local counts = kind == 'G' or kind == 'T'
      or ('VHLW'):find(kind, 1, true) and length >= ${IDENTITY_BYTES} and entry:sub(bodyAt, bodyAt + 7) == stamp
    if counts and expiry > now and at - 1 <= #entry then
      records[#records + 1] = { kind = kind, expiry = expiry, body = entry:sub(bodyAt, at - 1) }
    end
  end
  return records
end

local function find(records, kinds, slot)
  for _, record in ipairs(records) do
    if kinds:find(record.kind) and (not slot or record.body:sub(1, #slot) == slot) then return record end
  end
end

local function tokenOf(record) return record.body:sub(${TOKEN_AT + 1}, ${IDENTITY_BYTES}) end

-- The server's time makes a token unique, or a repeated call could bring back one that was revoked.
local function newToken(nonce) return nonce .. string.format('%014x', --[[@unique-token]] micros) end
local function issuedAt(token) return tonumber(token:sub(-14), 16) / 1000 end
local function expiryText(expiry) return string.format('%d', math.floor(expiry) + 1) end

-- Leaves out the records that have expired, which is also how to remove one. A guard's key gets no expiry, which keeps
-- it from every volatile eviction policy, unless its writer has said that it will not come back.
local function save(key, records, isAbandoned)
  local parts, last, isGuarded = { FORMAT }, 0, false
  for _, record in ipairs(records) do
    if record.expiry > now then
      parts[#parts + 1] = struct.pack('<c1dI4', record.kind, record.expiry, #record.body)
      parts[#parts + 1] = record.body
      last, isGuarded = math.max(last, record.expiry), isGuarded or record.kind == 'G'
    end
  end
  if last == 0 then
    redis.call('DEL', key)
    return false
  end
  local entry = table.concat(parts)
  if isGuarded and not isAbandoned then redis.call('SET', key, entry)
  else redis.call('SET', key, entry, 'PXAT', expiryText(isGuarded and last + ${LAPSED_GUARD_MS} or last)) end
  return entry
end
`
