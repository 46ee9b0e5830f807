import { openIoredis } from './clients.ts'
import { type Library, type LibraryOptions, NEAR_ENTRIES } from './library.ts'
import { open as openLimit } from './limit.ts'

/**
 * The least that two processes must do to stay fresh over Redis: the limit's local values, where an invalidation or a
 * guard is published and waits for the other's answer. It shares no value or load, and survives no fault.
 */
export async function open(options: LibraryOptions & { seed: number }): Promise<Library> {
  const { url, prefix, seed } = options
  const local = await openLimit({ ...options, versions: new Int32Array(NEAR_ENTRIES) })
  const [redis, subscriber] = await Promise.all([openIoredis({ url, pipelining: true }), openIoredis({ url })])
  const tell = (message: string) => redis.publish(`${prefix}:${3 - seed}`, message)
  const waiting: (() => void)[] = []
  await subscriber.subscribe(`${prefix}:${seed}`)
  const change = (id: number, guards: number) => {
    local.guards[id] += guards
    void local.invalidate(id)
  }
  subscriber.on('message', (_, message) => {
    if (message === 'done') return waiting.shift()()
    const [id, guards] = message.split(' ').map(Number)
    change(id, guards)
    if (guards >= 0) void tell('done')
  })
  function announce(id: number, guards: number): Promise<unknown> {
    change(id, guards)
    const told = tell(`${id} ${guards}`)
    return guards < 0 ? told : new Promise<void>((resolve) => waiting.push(resolve))
  }
  return {
    get: local.get,
    invalidate: (id) => announce(id, 0),
    async write(id, commit) {
      await announce(id, 1)
      const result = await commit()
      await announce(id, -1)
      return result
    },
  }
}
