/**
 * The tags that writes report and results depend on. A family is a table with its partitions and children. Every write
 * reports the family's own name, and either the keys of its rows or the wide tag.
 */

/** Of a column's name and value together. Keys that agree this far invalidate each other. */
export const KEY_LENGTH = 100

/** A write reports its columns as bits, which columns share in a table that has more. */
export const COLUMN_BITS = 29
/** Every update reports it, for results that read a column which has no bit. */
export const ANY_COLUMN = 1 << COLUMN_BITS
/** Every result depends on it, and only inserts and deletes report it. */
export const ROWS_EXIST = ANY_COLUMN << 1

export const wideTag = (family: string): string => `${family}.*`

/** `key` is `column=value`. */
export const rowTag = (family: string, key: string): string => `${family}.${key.slice(0, KEY_LENGTH)}`

export const familyOf = (tag: string): string => tag.split('.', 1)[0]

export const tagsOfWrite = (family: string, keys: readonly string[] | null): string[] => [
  family,
  ...(keys ? new Set(keys.map((key) => rowTag(family, key))) : [wideTag(family)]),
]
