import { GROUP_BITS, NEAR_LEASE_MS } from '../../../contract/near.ts'
import { MAX_LOG_BYTES } from '../../../contract/tags.ts'
import { ID_BYTES } from '../format.ts'
import { LOG } from './log.ts'
import { vitalScript } from './script.ts'

/** A holder in a log's state: id, lease number, serial number and expiry. */
const HOLDER = `'<c${ID_BYTES}ddd'`
const HOLDER_BYTES = ID_BYTES + 24

/**
 * A function that logs a record and notifies the holders that are interested. `bits` has for each tag its group bit
 * and, as three more characters of six bits each, its hash. It gives the receipt: epoch, sequence, end of the log, time
 * and birth, then the id and expiry of each holder that must answer. A notice is the header, the length of the receipt
 * (u32), the receipt, and the record with `ending` in place of its last bracket.
 */
export const ANNOUNCE = `
local function announce(log, record, channel, header, bits, ending)
  local awaited = ''
  for at = 1, #log.holders, ${HOLDER_BYTES} do
    local id, _, _, expiry = struct.unpack(${HOLDER}, log.holders, at)
    if expiry > now then
      local isInterested = --[[@concerns-all]] bits == ''
      local interests = not isInterested and redis.call('HGET', log.key, '@' .. id)
      for index = 1, interests and #bits or 0, 4 do
        local group, high, middle, low = bits:byte(index, index + 3)
        local own = ${GROUP_BITS} + (high * 4096 + middle * 64 + low) % (--[[@interests-size]] #interests * 8 - ${GROUP_BITS})
        isInterested = interests:byte(math.floor(group / 8) + 1) % 2^(group % 8 + 1) >= 2^(group % 8)
          and interests:byte(math.floor(own / 8) + 1) % 2^(own % 8 + 1) >= 2^(own % 8)
        if --[[@any-tag]] isInterested then break end
      end
      if --[[@await-holder]] isInterested then awaited = awaited .. id .. struct.pack('<d', expiry) end
    end
  end
  if awaited ~= '' then log.sequence = --[[@next-notice]] log.sequence + 1 end
  if --[[@log-record]] bits ~= '' then saveLog(log, makeRoom(log.key, '', log, record, ${MAX_LOG_BYTES}), record)
  elseif awaited ~= '' then saveLog(log) end
  local receipt = struct.pack('<dddddc0', log.epoch, log.sequence, log.last, now, log.born, awaited)
  if awaited ~= '' then redis.call('PUBLISH', channel, header .. struct.pack('<I4', #receipt) .. receipt .. record:sub(1, -2) .. ending) end
  return receipt
end
`

/** A function that takes a holder out of the log's state, and gives its lease. Those that have run out go too. */
const TAKE_OUT = `
local function takeOut(log, holder)
  local others, own = {}
  for at = 1, #log.holders, ${HOLDER_BYTES} do
    local id, number, serial, expiry = struct.unpack(${HOLDER}, log.holders, at)
    if --[[@holder-lapsed]] expiry <= now then redis.call('HDEL', log.key, '@' .. id)
    elseif id == holder then own = { number = number, serial = serial }
    else others[#others + 1] = log.holders:sub(at, at + ${HOLDER_BYTES - 1}) end
  end
  log.holders = --[[@other-holders]] table.concat(others)
  return own
end
`

/** ARGV: stamp, holder, serial number, interests. Reply: epoch, sequence, lease number, end of the log, time (f64 each). */
export const HOLD = vitalScript(`${LOG}${TAKE_OUT}
local log, holder, serial = openLog(KEYS[1]), ARGV[2], tonumber(ARGV[3])
local own = takeOut(log, holder)
if not own then
  log.leases = log.leases + 1
  own = { number = log.leases, serial = 0 }
end
log.holders = log.holders .. struct.pack(${HOLDER}, holder, own.number, math.max(serial, --[[@earlier-serial]] own.serial), now + ${NEAR_LEASE_MS})
if --[[@newer-interests]] serial > own.serial then saveLog(log, '@' .. holder, ARGV[4]) else saveLog(log) end
return struct.pack('<ddddd', log.epoch, log.sequence, own.number, log.last, now)
`)

/** ARGV: stamp, holder, serial number. */
export const LEAVE = vitalScript(`${LOG}${TAKE_OUT}
local log, holder, serial = openLog(KEYS[1]), ARGV[2], tonumber(ARGV[3])
local own = takeOut(log, holder)
if own and --[[@later-lease]] own.serial > serial then return 0 end
redis.call('HDEL', log.key, '@' .. holder)
saveLog(log)
return 0
`)
