/** PostgreSQL's messages: a type, a length that counts itself, and a body. Those that are kept are Latin-1 strings. */
export const BODY = 5

export const endOf = (bytes: Buffer, start: number): number => start + 1 + bytes.readInt32BE(start + 1)

export function message(type: string, body = ''): Buffer {
  const bytes = Buffer.from(`${type}\0\0\0\0${body}`)
  bytes.writeInt32BE(bytes.length - 1, 1)
  return bytes
}

export const kept = (type: string, body = ''): string => message(type, body).toString('latin1')

export const restored = (messages: string): Buffer => Buffer.from(messages, 'latin1')

export const integerAt = (messages: string, at: number): number =>
  (messages.charCodeAt(at) << 24) |
  (messages.charCodeAt(at + 1) << 16) |
  (messages.charCodeAt(at + 2) << 8) |
  messages.charCodeAt(at + 3)

export const partOf = (bytes: Buffer, start: number, end: number): Buffer =>
  end - start === bytes.length ? bytes : bytes.subarray(start, end)

/** Reads the fields of one message in their order. */
export class Fields {
  readonly #bytes: Buffer
  #at: number

  constructor(bytes: Buffer, at: number) {
    this.#bytes = bytes
    this.#at = at
  }

  /** It ends with a zero byte. */
  text(): string {
    const start = this.#at
    const end = this.#bytes[start] === 0 ? start : this.#bytes.indexOf(0, start)
    this.#at = end + 1
    return start === end ? '' : this.#bytes.toString('utf8', start, end)
  }

  integer(size: 2 | 4): number {
    this.#at += size
    return size === 2 ? this.#bytes.readUInt16BE(this.#at - 2) : this.#bytes.readInt32BE(this.#at - 4)
  }

  /** A count and that many integers, as a text. */
  list(size: 2 | 4): string {
    let list = ''
    for (let left = this.integer(2); left > 0; left--) list += `${this.integer(size)},`
    return list
  }

  /** A length and that many bytes, or null. */
  value(): string | null {
    const length = this.integer(4)
    if (length < 0) return null
    this.#at += length
    return this.#bytes.toString('utf8', this.#at - length, this.#at)
  }
}

/** Bytes that wait to be passed on. Mostly they come in one piece, which is then not copied. */
export class Backlog {
  #parts: Buffer[] | undefined

  add(bytes: Buffer): void {
    if (this.#parts) this.#parts.push(bytes)
    else this.#parts = [bytes]
  }

  take(): Buffer | undefined {
    const parts = this.#parts
    this.#parts = undefined
    return parts && (parts.length === 1 ? parts[0] : Buffer.concat(parts))
  }
}
