import { idText } from '../base/ids.ts'
import { isPlainObject } from '../base/kinds.ts'

const MAX_FIELD_LISTS = 16

/** The fields of the object ids that a collection has been read with, to find the id in a row that is passed for one. */
export class IdFields {
  readonly #fieldLists: string[][] = []

  note(id: unknown): void {
    if (this.#fieldLists.length >= MAX_FIELD_LISTS || !isRecord(id)) return
    const fields = fieldsOf(id)
    if (fields.length > 0 && !this.#knows(fields)) this.#fieldLists.push(fields)
  }

  /** What was given, unless it has never been read with these fields but has been with some of them. */
  idsIn(given: unknown): unknown[] {
    if (this.#fieldLists.length === 0 || typeof given !== 'object' || given === null) return [given]
    const row = given as Record<string, unknown>
    if (this.#knows(fieldsOf(row))) return [given]
    const within = this.#fieldLists.filter((fields) => fields.every((field) => row[field] !== undefined))
    const ids = within.map((fields) => Object.fromEntries(fields.map((field) => [field, row[field]])))
    // Another process may have read it as it is.
    return ids.length > 0 && !isId(row) ? ids : [given, ...ids]
  }

  #knows(fields: readonly string[]): boolean {
    return this.#fieldLists.some(
      (known) => known.length === fields.length && known.every((field) => fields.includes(field)),
    )
  }
}

const isRecord = (id: unknown): id is Record<string, unknown> =>
  typeof id === 'object' && id !== null && !Array.isArray(id) && isPlainObject(id)

const fieldsOf = (id: Record<string, unknown>): string[] => Object.keys(id).filter((field) => id[field] !== undefined)

function isId(given: unknown): boolean {
  try {
    return idText(given) !== ''
  } catch {
    return false
  }
}
