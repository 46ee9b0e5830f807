/**
 * Every possible reading of a value whose column's type is not known: 19753 may be an integer or a date, and `AJY=`
 * text, bytes or 1.50. A wrong reading names an id of another form, which the collection is unlikely to hold.
 */
import { booleanForms, dateForms, decimalForms, type Form, type Forms } from '../../forms.ts'
import { isFields } from '../json.ts'
import {
  BASE64,
  clockForms,
  clockText,
  DECIMAL,
  dayText,
  formsOf,
  instantForms,
  integerForms,
  integerOf,
  numberForms,
  plainClockForms,
  plainDateForms,
  TIME_UNITS,
  textForms,
  USUAL_SCALES,
  unscaledText,
  withAll,
} from './values.ts'

const SECOND_NANOS = 1_000_000_000n
const DAY_NANOS = 86_400n * SECOND_NANOS
/** Of a decimal with 65 digits, the most that MySQL allows. */
const LONGEST_DECIMAL = 40

interface Doubts {
  readonly isMysql: boolean
  readonly mayBeBytes: boolean
  readonly mayBeDecimal: boolean
}

export function guessedForms(value: unknown, doubts: Doubts): Forms {
  if (typeof value === 'boolean') return booleanForms(value)
  if (typeof value === 'string') return textReadings(value, doubts)
  if (isFields(value)) return formsOf(value, { kind: 'decimal' }, false)
  const count = integerOf(value)
  return count === undefined ? numberForms(value, undefined, false) : countReadings(count, doubts.isMysql)
}

/** What the text would hold under each `binary.handling.mode` that could have written it. */
export function bytesOf(text: string): Buffer[] {
  const hex = /^([\da-f]{2})*$/.test(text) ? [Buffer.from(text, 'hex')] : []
  return BASE64.test(text) ? [...hex, Buffer.from(text, 'base64')] : hex
}

function countReadings(count: bigint, isMysql: boolean): Forms {
  const forms = integerForms(count, isMysql)
  const day = dayText(count)
  if (day) forms.push(day, ...plainDateForms(`${day}T00:00:00`))
  for (const nanos of new Set(TIME_UNITS.map((unit) => count * unit))) {
    // Every ordinary id would be some odd moment of the first day of 1970.
    const isInFirstDay = nanos > -DAY_NANOS && nanos < DAY_NANOS
    const clock = isInFirstDay && nanos % SECOND_NANOS !== 0n ? undefined : clockText(nanos)
    if (clock && isInFirstDay) forms.push(clock.slice(11))
    if (clock && (!isInFirstDay || clock.endsWith(':00'))) forms.push(...plainClockForms(clock))
  }
  return forms
}

function textReadings(text: string, { isMysql, mayBeBytes, mayBeDecimal }: Doubts): Forms {
  if (/^\d{4}-\d\d-\d\dZ$/.test(text)) return withAll([[text], dateForms(text.slice(0, -1))])
  if (/^\d{4}-\d\d-\d\dT\d\d:\d\d:[\d.]+Z$/.test(text)) {
    // With a zone, or without one under `time.precision.mode=isostring`.
    return withAll([instantForms(text, isMysql), clockForms(text.slice(0, -1))])
  }
  const forms = DECIMAL.test(text) ? decimalForms(text) : textForms(text)
  if (/^\d\d:\d\d:[\d.]+Z$/.test(text)) forms.push(text.slice(0, -1))
  if (mayBeBytes) forms.push(...bytesOf(text).flatMap(bytesForms))
  if (mayBeDecimal && text.length <= LONGEST_DECIMAL && BASE64.test(text)) {
    forms.push(...USUAL_SCALES.flatMap((scale) => unscaledText(text, scale) ?? []).flatMap(decimalForms))
  }
  return [...new Set(forms)]
}

function bytesForms(bytes: Buffer): Form[] {
  const hex = bytes.toString('hex')
  // `UUID_TO_BIN(id, 1)` moves the time's high bits to the front.
  const orders = bytes.length === 16 ? [hex, hex.replace(/^(.{4})(.{4})(.{8})/, '$3$2$1')] : []
  const uuids = orders.flatMap((digits) => textForms(digits.replace(/^(.{8})(.{4})(.{4})(.{4})/, '$1-$2-$3-$4-')))
  const texts = (['base64', 'base64url', 'utf8'] as const).map((mode) => bytes.toString(mode))
  return [hex, hex.toUpperCase(), `\\x${hex}`, `0x${hex}`, ...uuids, ...texts]
}
