import { inspect, types } from 'node:util'

const MAX_SHOWN = 70

/** Equal for values with equal contents, whatever the order of their properties. */
export function textOf(value: unknown): string {
  if (typeof value === 'string') return `"${value.length}:${value}`
  if (typeof value !== 'object' || value === null) return typeof value === 'bigint' ? `${value}n` : String(value)
  let text = ''
  if (Array.isArray(value)) {
    for (const item of value) text += `${textOf(item)},`
    return `[${text}]`
  }
  if (Buffer.isBuffer(value)) return `<${value.length}:${value.toString('latin1')}`
  if (Symbol.iterator in value) return `(${textOf([...(value as Iterable<unknown>)])})`
  if (types.isDate(value)) return `@${value.getTime()}`
  for (const name of Object.keys(value).sort()) text += `${name}=${textOf((value as Record<string, unknown>)[name])},`
  return `{${text}}`
}

/** On one line, for a timeline. */
export function show(value: unknown): string {
  const text = inspect(value, { breakLength: Number.POSITIVE_INFINITY, compact: true, depth: 4 })
  return text.length > MAX_SHOWN ? `${text.slice(0, MAX_SHOWN - 1).toWellFormed()}…` : text
}

export const showAll = (items: readonly string[]): string => items.join('; ') || 'empty'

export const copyOf = <T>(value: T): T => (typeof value === 'object' && value !== null ? structuredClone(value) : value)
