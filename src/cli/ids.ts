import { isInteger, parse } from 'lossless-json'
import { jsonId } from '../read/meter.ts'
import { printable } from './terminal.ts'

const STARTS_JSON = /^[[{"]/

/** An id as typed: text stands for itself unless it starts like a JSON array, object or string. */
export function parseId(text: string): unknown {
  if (text === '') throw new Error(`An id is empty. Check the shell's variables, or write '""' for the empty string.`)
  if (!STARTS_JSON.test(text)) return text
  try {
    return parse(text, reviveDate, parseNumber)
  } catch {
    throw new Error(`The id ${printable(text)} is not JSON. Quote it, as in '{"org":1}', or '"[text]"' for a string.`)
  }
}

/** The text that `parseId` reads back. */
export function formatId(id: unknown): string {
  const plain = jsonId(id)
  const isBare = typeof plain === 'string' && /^[^\s\p{C}]+$/u.test(plain) && !STARTS_JSON.test(plain)
  return isBare ? plain : printable(JSON.stringify(plain))
}

function parseNumber(digits: string): number | bigint {
  return isInteger(digits) && !Number.isSafeInteger(Number(digits)) ? BigInt(digits) : Number(digits)
}

function reviveDate(_name: string, value: unknown): unknown {
  const { $date } = Object(value)
  return typeof $date === 'string' && Object.keys(value as object).length === 1 ? new Date($date) : value
}
