/**
 * Debezium Server's Redis Streams. A consumer group serves only as the position, which moves once entries are applied:
 * any process can start from there, and nothing is left pending with one that died. A running process goes by its own
 * position, since another that moves the group may be of a release with other rules.
 */
import { recognize } from '../../../stores/redis/clients/index.ts'
import { vitalScript } from '../../../stores/redis/lua/script.ts'
import { Router } from '../../../stores/redis/router.ts'

export const PAGE_SIZE = 1_000

/** ARGV: stamp, group. A group's count of entries read is -1 until its first advance. */
const POSITION = `
local function named(list)
  local fields = {}
  for i = 1, #list, 2 do fields[list[i]] = list[i + 1] end
  return fields
end

local function sortable(id) return (id:gsub('%d+', function(n) return string.rep('0', 20 - #n) .. n end)) end

local function position()
  if redis.call('EXISTS', KEYS[1]) == 0 then return end
  for _, listed in ipairs(redis.call('XINFO', 'GROUPS', KEYS[1])) do
    local group = named(listed)
    if group.name == ARGV[2] then return group['last-delivered-id'], group['entries-read'] or -1 end
  end
end
`

/**
 * ARGV: stamp, group, and the process's own position and count if it has them.
 * Reply: the position and count, the same after these entries, 1 if entries were lost, the entries.
 */
const READ = vitalScript(`${POSITION}
local from, read = position()
if not from then
  redis.call('XGROUP', 'CREATE', KEYS[1], ARGV[2], '0', 'MKSTREAM')
  from, read = position()
end
local stream = named(redis.call('XINFO', 'STREAM', KEYS[1]))
if ARGV[3] and read >= 0 and tonumber(ARGV[4]) <= stream['entries-added'] then from, read = ARGV[3], tonumber(ARGV[4]) end
local removed = stream['entries-added'] - stream.length
local hasGap = read < removed or sortable(stream['max-deleted-entry-id']) > sortable(from)
local entries = redis.call('XRANGE', KEYS[1], '(' .. from, '+', 'COUNT', ${PAGE_SIZE})
local to, count = stream['last-generated-id'], stream['entries-added']
if #entries == ${PAGE_SIZE} then to, count = entries[#entries][1], math.min(count, math.max(read, removed) + #entries) end
return { from, read, to, count, hasGap and 1 or 0, entries }
`)

/** ARGV: stamp, group, the old position and count, the new. The group only moves forwards, and only within one stream. */
const ADVANCE = vitalScript(`${POSITION}
local from, read = position()
if from and (read < 0) == (tonumber(ARGV[4]) < 0) and sortable(from) <= sortable(ARGV[5]) then
  redis.call('XGROUP', 'SETID', KEYS[1], ARGV[2], ARGV[5], 'ENTRIESREAD', ARGV[6])
end
return 0
`)

export interface Page {
  readonly stream: string
  /** The old position and count, then the new. */
  readonly move: readonly string[]
  /** Entries may be missing: the stream is new, was trimmed too far, or is on another server now. */
  readonly hasGap: boolean
  readonly isUnused: boolean
  readonly entries: readonly { readonly id: string; readonly record: object }[]
}

type ReadReply = [Buffer, number, Buffer, number, number, [Buffer, Buffer[]][]]

export class Streams {
  readonly #router: Router
  readonly #names: readonly string[]
  readonly #group: string
  readonly #stamps = new Map<string, string>()
  /** By stream, this process's own position and count. */
  readonly #positions = new Map<string, readonly string[]>()
  /** Since the last advance. */
  readonly #failedOver = new Set<string>()

  constructor(client: unknown, names: readonly string[], group: string) {
    this.#router = new Router(recognize(client), `${names[0]}:#`)
    this.#names = names
    this.#group = group
  }

  async read(): Promise<Page[]> {
    const calls = this.#names.map((name) => ({
      script: READ,
      keys: [name],
      args: () => [this.#group, ...(this.#positions.get(name) ?? [])],
    }))
    return (await Promise.all(calls.map((call) => this.#router.runOne(call)))).map(({ value, stamp }, index) => {
      const stream = this.#names[index]
      const [from, read, to, count, hasGap, entries] = value as ReadReply
      if ((this.#stamps.get(stream) ?? stamp) !== stamp) this.#failedOver.add(stream)
      this.#stamps.set(stream, stamp)
      return {
        stream,
        move: [from, read, to, count].map(String),
        hasGap: Number(hasGap) === 1 || this.#failedOver.has(stream),
        isUnused: Number(count) === 0,
        entries: entries.map(([id, fields]) => ({ id: String(id), record: recordOf(fields) })),
      }
    })
  }

  async advance(pages: readonly Page[]): Promise<void> {
    for (const { stream, move } of pages) this.#positions.set(stream, move.slice(2))
    this.#failedOver.clear()
    const moved = pages.filter(({ move: [from, read, to, count] }) => from !== to || read !== count)
    if (moved.length === 0) return
    await Promise.all(
      moved.map(({ stream, move }) =>
        this.#router.runOne({ script: ADVANCE, keys: [stream], args: [this.#group, ...move] }),
      ),
    )
  }

  close(): void {
    this.#router.close()
  }
}

/** The compact format has one field, named by the record's key; the extended one has `key`, `value` and headers. */
function recordOf(fields: readonly Buffer[]): object {
  if (fields.length === 2) return { key: fields[0], value: fields[1] }
  const named = (name: string): Buffer | undefined =>
    fields.find((_, index) => index % 2 === 1 && String(fields[index - 1]) === name)
  return { key: named('key'), value: named('value') }
}
