import { randomBytes } from 'node:crypto'
import slotOf from 'cluster-key-slot'
import { ask, type Command, type Connection } from './clients/types.ts'
import { hasCode, isRedirection } from './info.ts'
import { plainScript, type Script } from './lua/script.ts'
import type { OwnedSlots } from './owned-slots.ts'

const MAX_KEYS_CONSIDERED = 16_384
const MAX_KEYS_ASKED = 64
const MAX_RACES = 4
/** The field that holds the marker's name is part of the stored layout. */
const READ_NAME = "return redis.call('HGET', KEYS[1], 'witness') or ''"

/**
 * Replies with the stamp if the key names this script. Given the name that it replaces, it first draws a new stamp;
 * so does a copy that the client sends again, which may load the script into a server that has rolled back.
 * The idle `HDEL` makes a replica refuse the script, and lets it write on a full server. Every release must have this very
 * text, since processes find the script by its hash.
 */
const markerScript = (name: string): Script =>
  plainScript(`
redis.call('HDEL', KEYS[1], '')
local named = redis.call('HGET', KEYS[1], 'witness') or ''
if ARGV[1] and (named == ARGV[1] or named == '${name}') then
  local clock = redis.call('TIME')
  local stamp = string.format('%08x', (clock[1] * 1000000 + clock[2]) % 4294967296)
  redis.call('HSET', KEYS[1], 'witness', '${name}', 'stamp', stamp)
  return stamp
end
return named == '${name}' and redis.call('HGET', KEYS[1], 'stamp')`)

/**
 * Gives the stamp of a server that has no replication id, and a command that replies with it for as long as it counts.
 *
 * A key cannot prove that the data is current, since it rolls back with the data. The script cache can, since it is
 * neither saved nor replicated. So the key holds a random stamp and names a script, the marker, that was loaded along
 * with it. The stamp counts while the server still knows that script; otherwise the first process to notice draws
 * another. Processes can therefore come, go and reconnect without emptying the cache.
 */
export async function establishStamp(
  connection: Connection,
  keyStem: string,
  slots: OwnedSlots | undefined,
  distrustedMarker: string | undefined,
): Promise<{ stamp: string; check: Command; marker: string }> {
  for (let race = 0; race < MAX_RACES; race++) {
    const { key, named } = await findKey(connection, keyStem, slots)
    const checkOf = (name: string): Command => ['evalsha', markerScript(name).sha, '1', key]
    let marker = named
    let reply = named && named !== distrustedMarker ? await ask(connection, checkOf(named)) : undefined
    if (reply === undefined || hasCode(reply, 'NOSCRIPT')) {
      marker = randomBytes(12).toString('hex')
      reply = await ask(connection, ['eval', markerScript(marker).source, '1', key, named])
    }
    if (reply instanceof Error) throw reply
    if (reply) return { stamp: String(reply), check: checkOf(marker), marker }
  }
  throw new Error('The Redis primary keeps changing')
}

/** Each Cluster node needs a key of its own, and every process must choose the same. */
async function findKey(
  connection: Connection,
  keyStem: string,
  slots: OwnedSlots | undefined,
): Promise<{ key: string; named: string }> {
  for (let number = 0, asked = 0; number < MAX_KEYS_CONSIDERED && asked < MAX_KEYS_ASKED; number++) {
    const key = `${keyStem}stamp${number}`
    if (slots?.lacks(slotOf(key))) continue
    asked++
    const reply = await ask(connection, ['eval', READ_NAME, '1', key])
    if (!(reply instanceof Error)) return { key, named: String(reply) }
    if (!slots || !isRedirection(reply)) throw reply
  }
  throw new Error('The Cluster node owns no slot that could hold its stamp')
}
