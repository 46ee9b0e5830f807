/**
 * A row says what a column holds, but not how the application spells it in an id: a date may be text or a `Date`, a
 * boolean `true` or 1. Each value is therefore turned into all its usual forms, and every one is invalidated.
 */
export type Form = string | number | bigint | boolean | Date | null

/** Undefined when the change does not reveal the value. */
export type Forms = readonly Form[] | undefined

export const DAY_MS = 86_400_000

export const booleanForms = (value: boolean): Form[] => [value, String(value), Number(value)]

/** `1.50` is also read as `1.5`. */
export function decimalForms(text: string): Form[] {
  const short = text.includes('.') ? text.replace(/\.?0*$/, '') : text
  return [...new Set([text, short, String(Number(text))])]
}

/** `char(n)` pads with spaces, which comparisons ignore. */
export const paddedForms = (text: string): Form[] => (text.endsWith(' ') ? [text, text.trimEnd()] : [text])

/** Takes `2024-01-31`. Drivers disagree on whether that is midnight here or in UTC. */
export const dateForms = (text: string): Forms => withDates([text], `${text}T00:00:00Z`, `${text}T00:00:00`)

/** Takes `2024-01-31 12:00:00.5`, with or without a zone. */
export function timeForms(text: string): Forms {
  const iso = text.replace(' ', 'T').replace(/(:[\d.]+[+-]\d\d)$/, '$1:00')
  return /(Z|[+-]\d\d:\d\d)$/.test(iso) ? withDates([text], iso) : withDates([text, iso], `${iso}Z`, iso)
}

function withDates(texts: string[], ...spellings: string[]): Forms {
  const dates = [...new Set(spellings.map(Date.parse))].map((time) => new Date(time))
  if (dates.some((date) => Number.isNaN(date.getTime()))) return undefined
  return [...new Set([...texts, dates[0].toISOString()]), ...dates]
}

/** `42`, `42n` and `'42'` are one id to the cache, but a collection's `key` function may take only one of them. */
export function typedForms(form: Form): Form[] {
  if (typeof form === 'boolean' || typeof form === 'object' || !/^-?\d{1,40}(\.\d+)?$/.test(`${form}`)) return [form]
  const text = `${form}`
  const numbers = text.includes('.') ? [Number(text)] : [Number(text), BigInt(text)]
  return [text, ...numbers.filter((number) => `${number}` === text)]
}
