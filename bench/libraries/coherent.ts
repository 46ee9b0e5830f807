import { openIoredis } from './clients.ts'
import { type Library, type LibraryOptions, NEAR_ENTRIES } from './library.ts'
import { open as openLimit } from './limit.ts'

/**
 * The least that two processes must do to stay fresh over Redis: the limit's local values, where a write is published
 * and waits for the other's answer. It shares no value or load, and survives no fault.
 */
export async function open(options: LibraryOptions & { seed: number }): Promise<Library> {
  const { url, prefix, seed } = options
  const local = await openLimit({ ...options, versions: new Int32Array(NEAR_ENTRIES) })
  const [redis, subscriber] = await Promise.all([openIoredis({ url, pipelining: true }), openIoredis({ url })])
  const tell = (message: string) => redis.publish(`${prefix}:${3 - seed}`, message)
  const waiting: (() => void)[] = []
  await subscriber.subscribe(`${prefix}:${seed}`)
  subscriber.on('message', (_, message) => {
    if (message === 'done') waiting.shift()()
    else void local.invalidate(Number(message)).then(() => tell('done'))
  })
  return {
    get: local.get,
    invalidate: (id) =>
      Promise.all([local.invalidate(id), new Promise<void>((resolve) => waiting.push(resolve)), tell(`${id}`)]),
  }
}
