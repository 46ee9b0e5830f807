import ms, { type StringValue } from 'ms'
import { kindOf, UnstaleError } from './errors.ts'

/** Milliseconds, or text such as `'10m'`, `'1.5h'`, `'90 seconds'` or `'1h30m'`. */
export type Duration = number | string

const MAX_MS = 100 * 365.25 * 86_400_000

export function parseDuration(value: unknown, what: string): number {
  const parsed = typeof value === 'string' ? parseText(value.trim()) : value
  if (typeof parsed === 'number' && parsed > 0 && parsed <= MAX_MS) return parsed
  const isShowable = typeof value === 'number' || (typeof value === 'string' && value.length <= 30)
  const arrived = isShowable ? (typeof value === 'string' ? JSON.stringify(value) : value) : kindOf(value)
  const remedy = "Pass milliseconds or text such as '30s', '10m' or '1h30m', above zero and up to 100 years."
  throw new UnstaleError('BAD_OPTION', `${what} is ${arrived}.`, remedy)
}

function parseText(text: string): number {
  // A capital M means months to some and minutes to others.
  if (text === '' || text.length > 100 || /-|\d\s*M(?![a-zA-Z])/.test(text)) return Number.NaN
  const parts = text.split(/(?<=[a-z])\s*(?=[\d.])/i)
  // In '1h30' the 30 is not meant as milliseconds.
  if (parts.length > 1 && /\d$/.test(text)) return Number.NaN
  return parts.reduce((sum, part) => sum + (ms(part as StringValue) ?? Number.NaN), 0)
}
