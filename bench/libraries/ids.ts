import { AsyncLocalStorage } from 'node:async_hooks'
import { createHash } from 'node:crypto'

export type IdKind = keyof typeof ID_KINDS

/** Holds the tenant of a request, for the ids of kind `scoped`. */
export const tenant = new AsyncLocalStorage<string>()

const uuids: string[] = []
const numbers = new Map<string, number>()

function uuidOf(n: number): string {
  if (uuids[n] === undefined) {
    const bytes = createHash('md5').update(`${n}`).digest('hex')
    uuids[n] = bytes
      .match(/(.{8})(.{4})(.{4})(.{4})(.{12})/)
      ?.slice(1)
      .join('-') as string
    numbers.set(uuids[n], n)
  }
  return uuids[n]
}

/** A workload's number as unstale's id and back, and as the text that a peer's user would build. */
export const ID_KINDS = {
  uuid: { id: uuidOf, number: (id: string) => numbers.get(id) as number, text: uuidOf },
  composite: {
    id: (n: number) => ({ team: n % 100, user: n }),
    number: ({ user }: { user: number }) => user,
    text: (n: number) => `${n % 100}:${n}`,
  },
  scoped: { id: (n: number) => n, number: (id: number) => id, text: (n: number) => `${tenant.getStore()}:${n}` },
}

export function keysOf({ prefix, idKind }: { prefix: string; idKind?: IdKind }): (n: number) => string {
  if (!idKind) return (n) => `${prefix}:${n}`
  const { text } = ID_KINDS[idKind]
  return (n) => `${prefix}:${text(n)}`
}
