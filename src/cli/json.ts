import { printable } from './terminal.ts'

/** What JSON would refuse or silently empty. */
function representable(_name: string, value: unknown): unknown {
  if (typeof value === 'bigint' || (typeof value === 'number' && !Number.isFinite(value))) return `${value}`
  if (value instanceof Map || value instanceof Set) return [...value]
  return value instanceof ArrayBuffer ? Buffer.from(value).toJSON() : value
}

/** One line. JSON itself leaves some of the characters that a terminal obeys unescaped. */
export function printJson(value: unknown): void {
  console.log(printable(JSON.stringify(value, representable)))
}
