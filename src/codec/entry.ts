/**
 * The data that is stored for a value, little-endian:
 *
 *     format (u8), flags (u8), ttl (f64), the ttl that was asked for (f64), stale window (u32),
 *     version of the collection's generation (f64), length of the names (u32)
 *     names       JSON: the tags, and the inherited feeds
 *     versions    one for each tag (f64)
 *     the value, as the codec has it
 *
 * The store keeps it for the ttl plus the window.
 */

const FORMAT = 2
const FLAGS_AT = 1
const TTL_AT = 2
const ASKED_TTL_AT = 10
const WINDOW_AT = 18
const GENERATION_AT = 22
const NAMES_LENGTH_AT = 30
const NAMES_AT = 34
const WRITTEN_THROUGH = 1

/** A value may be served only while the watermark is at most `maxLagMs` old. */
export interface Feed {
  readonly watermark: string
  readonly maxLagMs: number
}

export interface Header {
  readonly ttlMs: number
  /** What the `ttl` option gave, counted from the start of the load. */
  readonly askedTtlMs: number
  readonly windowMs: number
  readonly generation: number
  readonly isWrittenThrough: boolean
}

/** What an entry depends on beside its own id and collection. */
export class Names {
  readonly tags: readonly string[]
  readonly feeds: readonly Feed[]
  readonly bytes: Buffer
  #set: Set<string> | undefined

  constructor(tags: readonly string[], feeds: readonly Feed[], bytes = Buffer.from(JSON.stringify([tags, feeds]))) {
    this.tags = tags
    this.feeds = feeds
    this.bytes = bytes
  }

  get valueAt(): number {
    return NAMES_AT + this.bytes.length + 8 * this.tags.length
  }

  has(tag: string): boolean {
    this.#set ??= new Set(this.tags)
    return this.#set.has(tag)
  }
}

export const NO_NAMES = new Names([], [], Buffer.alloc(0))

export const readTtl = (data: Buffer): number => data.readDoubleLE(TTL_AT)
export const readAskedTtl = (data: Buffer): number => data.readDoubleLE(ASKED_TTL_AT)
export const readWindow = (data: Buffer): number => data.readUInt32LE(WINDOW_AT)
export const readGeneration = (data: Buffer): number => data.readDoubleLE(GENERATION_AT)
export const isWrittenThrough = (data: Buffer): boolean => data[FLAGS_AT] === WRITTEN_THROUGH
export const readVersion = (data: Buffer, { bytes }: Names, index: number): number =>
  data.readDoubleLE(NAMES_AT + bytes.length + 8 * index)

export function writeVersion(data: Buffer, { bytes }: Names, index: number, version: number): void {
  data.writeDoubleLE(version, NAMES_AT + bytes.length + 8 * index)
}

/** Gives `expected` itself if those are the entry's names. Undefined for data that this release cannot read. */
export function readNames(data: Buffer, expected?: Names): Names | undefined {
  if (data[0] !== FORMAT || data.length < NAMES_AT) return undefined
  const end = NAMES_AT + data.readUInt32LE(NAMES_LENGTH_AT)
  if (end === NAMES_AT) return NO_NAMES
  if (end > data.length) return undefined
  const names = expected?.bytes.compare(data, NAMES_AT, end) === 0 ? expected : parseNames(data.subarray(NAMES_AT, end))
  return names && names.valueAt <= data.length ? names : undefined
}

function parseNames(bytes: Buffer): Names | undefined {
  try {
    const [tags, feeds]: [string[], Feed[]] = JSON.parse(bytes.toString())
    const isWhole = tags.every((tag) => tag.includes('#')) && feeds.every(({ maxLagMs }) => maxLagMs > 0)
    // A copy, which does not keep the value's bytes alive.
    return isWhole ? new Names(tags, feeds, Buffer.from(new Uint8Array(bytes).buffer)) : undefined
  } catch {
    return undefined
  }
}

export function writeHeader(data: Buffer, header: Header, { bytes }: Names): void {
  data[0] = FORMAT
  data[FLAGS_AT] = header.isWrittenThrough ? WRITTEN_THROUGH : 0
  data.writeDoubleLE(header.ttlMs, TTL_AT)
  data.writeDoubleLE(header.askedTtlMs, ASKED_TTL_AT)
  data.writeUInt32LE(header.windowMs, WINDOW_AT)
  data.writeDoubleLE(header.generation, GENERATION_AT)
  data.writeUInt32LE(bytes.length, NAMES_LENGTH_AT)
  if (bytes.length > 0) data.set(bytes, NAMES_AT)
}
