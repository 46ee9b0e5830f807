import { badOption, requiredFunction } from '../base/checks.ts'

/** How a class of the user's is stored. `encode` may return anything that a value may hold. */
export interface ValueType {
  is(value: unknown): boolean
  // biome-ignore lint/suspicious/noExplicitAny: each entry has its own class, which a record cannot express
  encode(value: any): unknown
  // biome-ignore lint/suspicious/noExplicitAny: as above
  decode(encoded: any): unknown
}

/**
 * The classes that cached values may hold, each under the name that is stored with it. The first that matches wins, and
 * a process that does not know a name treats the entry as a miss.
 *
 * With or without them, a value may nest 500 levels deep, and hold 2 million objects, 20 million items and 500 million
 * characters. An own getter is read once, one object in two places comes back as two, and a sparse array is refused.
 */
export type ValueTypes = Readonly<Record<string, ValueType>>
export type CustomTypes = ReadonlyMap<string, ValueType>

export function customTypes(option: unknown): CustomTypes {
  if (option === undefined) return new Map()
  if (typeof option !== 'object' || option === null || Array.isArray(option)) {
    throw badOption('types', 'an object such as { Decimal: { is, encode, decode } }', option)
  }
  const types = new Map(Object.entries(option as ValueTypes))
  for (const [name, type] of types) {
    for (const member of ['is', 'encode', 'decode'] as const)
      requiredFunction(type?.[member], `types.${name}.${member}`)
  }
  return types
}

export function customTypeOf(types: CustomTypes, value: object): [string, ValueType] | undefined {
  if (types.size > 0) for (const entry of types) if (entry[1].is(value)) return entry
  return undefined
}
