import { connectNode, primariesOf, type RedisConnection } from './connect.ts'
import { inTime } from './deadline.ts'

export const escapeGlob = (text: string): string => text.replace(/[*?[\]\\]/g, '\\$&')

/** The matching keys of the server, or of every primary of its Cluster, in pages that may be empty. */
export async function* scanKeys(redis: RedisConnection, url: URL, pattern: string): AsyncGenerator<string[]> {
  const primaries = await primariesOf(redis, url)
  if (primaries.length === 0) yield* scanNode(redis, pattern)
  for (const primary of primaries) {
    const node = await connectNode(primary)
    try {
      yield* scanNode(node, pattern)
    } finally {
      node.close()
    }
  }
}

async function* scanNode(node: RedisConnection, pattern: string): AsyncGenerator<string[]> {
  let cursor = '0'
  do {
    const page = await inTime(node.send('SCAN', cursor, 'MATCH', pattern, 'COUNT', '1000'))
    const [next, keys] = page as [string, string[]]
    yield keys
    cursor = next
  } while (cursor !== '0')
}
