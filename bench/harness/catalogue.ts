import { openCache } from '../libraries/unstale.ts'
import type { Settings } from './case.ts'
import { range } from './numbers.ts'

const CHUNK = 5000

/** A collection of tiny tagged entries that counts its loads. */
export async function openCatalogue(url: string, { client }: Settings, prefix: string, tags: (id: number) => string[]) {
  const { cache, close } = await openCache({ url, client, prefix })
  let loads = 0
  const items = cache.define('item', {
    loadMany(ids: number[]) {
      loads += ids.length
      return new Map(ids.map((id) => [id, { id }]))
    },
    ttl: '1h',
    tags,
  })

  /** Reads and checks the ids, and returns how many had to be loaded. */
  async function read(ids: number[]): Promise<number> {
    const before = loads
    const values = await items.getMany(ids)
    if (ids.some((id, index) => values[index]?.id !== id)) throw new Error('A read gave another value.')
    return loads - before
  }

  /** The same for ids 0 to `count - 1`. */
  async function readAll(count: number): Promise<number> {
    let loaded = 0
    for (let from = 0; from < count; from += CHUNK) loaded += await read(range(Math.min(CHUNK, count - from), from))
    return loaded
  }

  return { cache, items, read, readAll, close }
}
