/** From Debezium's encoding of a column to the forms that an application may give it in an id. */
import { booleanForms, DAY_MS, dateForms, decimalForms, type Forms, paddedForms, timeForms } from '../forms.ts'
import type { ColumnType } from './api.ts'
import { type Fields, isFields, numberText } from './json.ts'

const UNAVAILABLE = '__debezium_unavailable_value'
const UNAVAILABLE_BYTES = Buffer.from(UNAVAILABLE).toString('base64')
const MAX_SCALE = 1_000

/** Stands for a large value that the change left as it was. */
export const isUnavailable = (value: unknown): boolean => value === UNAVAILABLE || value === UNAVAILABLE_BYTES

type Decode = (value: unknown, schema: Fields) => Forms

const DECODERS: Record<ColumnType, Decode> = {
  Date: (days) => counted(days, (count) => dateForms(isoText(Number(count) * DAY_MS).slice(0, -14))),
  Timestamp: (millis) => counted(millis, (count) => timestampForms(count * 1_000_000n)),
  MicroTimestamp: (micros) => counted(micros, (count) => timestampForms(count * 1_000n)),
  NanoTimestamp: (nanos) => counted(nanos, timestampForms),
  Decimal: (value, { parameters }) =>
    typeof value === 'string' ? unscaledForms(value, Object(parameters).scale) : plainForms(value),
  Bytes: () => undefined,
}

export const COLUMN_TYPES = Object.keys(DECODERS) as ColumnType[]

/** `schema` is the column's, in Kafka Connect's format; it may be empty. */
export function formsOf(value: unknown, schema: Fields): Forms {
  if (value === null) return [null]
  if (isUnavailable(value)) return undefined
  const name = String(schema.name).split('.').at(-1) as ColumnType
  if (Object.hasOwn(DECODERS, name)) return DECODERS[name](value, schema)
  // Times of day, intervals and the like, whose spelling in an id is anyone's guess.
  const isEncoded = typeof schema.name === 'string' && typeof value !== 'string' && !/Year|Decimal/.test(name)
  return isEncoded || schema.type === 'bytes' ? undefined : plainForms(value)
}

function plainForms(value: unknown): Forms {
  if (typeof value === 'boolean') return booleanForms(value)
  if (typeof value === 'string') return textForms(value)
  // MySQL's booleans are small integers.
  if (value === 0 || value === 1) return [value, value === 1]
  if (isFields(value)) return typeof value.value === 'string' ? unscaledForms(value.value, value.scale) : undefined
  const text = numberText(value)
  if (text === undefined || /^-?\d+$/.test(text)) return text === undefined ? undefined : [text]
  // A double this large has lost digits on its way.
  return Math.abs(Number(text)) > Number.MAX_SAFE_INTEGER ? undefined : decimalForms(text)
}

function textForms(text: string): Forms {
  if (/^-?\d+\.\d+$/.test(text)) return decimalForms(text)
  if (/^\d{4}-\d\d-\d\dZ?$/.test(text)) return [text, ...(dateForms(text.slice(0, 10)) ?? [])]
  if (/^\d{4}-\d\d-\d\d[T ]\d\d:\d\d/.test(text)) return timeForms(text) ?? [text]
  // SQL Server writes in capitals what most drivers give in lower case.
  if (/^[\dA-F]{8}(-[\dA-F]{4}){4}[\dA-F]{8}$/.test(text)) return [text, text.toLowerCase()]
  return paddedForms(text)
}

function counted(value: unknown, decode: (count: bigint) => Forms): Forms {
  if (typeof value === 'string') return textForms(value)
  const text = numberText(value)
  return text && /^-?\d+$/.test(text) ? decode(BigInt(text)) : undefined
}

/** Empty for the numbers that stand for infinity. */
const isoText = (ms: number): string => new Date(ms).toJSON() ?? ''

function timestampForms(nanos: bigint): Forms {
  const second = 1_000_000_000n
  const fraction = ((nanos % second) + second) % second
  const whole = isoText(Number((nanos - fraction) / 1_000_000n)).slice(0, -5)
  const decimals = `.${`${fraction}`.padStart(9, '0')}`.replace(/\.?0*$/, '')
  return whole ? timeForms(whole.replace('T', ' ') + decimals) : undefined
}

/** Base64 of a big-endian two's complement integer, to be divided by ten to the power of `scale`. */
function unscaledForms(base64: string, scale: unknown): Forms {
  const bytes = Buffer.from(base64, 'base64')
  const places = Number(scale ?? Number.NaN)
  if (bytes.length === 0 || !Number.isInteger(places) || Math.abs(places) > MAX_SCALE) return undefined
  const unscaled = BigInt.asIntN(bytes.length * 8, BigInt(`0x${bytes.toString('hex')}`))
  if (places <= 0) return [`${unscaled * 10n ** BigInt(-places)}`]
  const digits = `${unscaled < 0n ? -unscaled : unscaled}`.padStart(places + 1, '0')
  return decimalForms(`${unscaled < 0n ? '-' : ''}${digits.slice(0, -places)}.${digits.slice(-places)}`)
}
