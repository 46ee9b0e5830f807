/** Cache-aside as it is usually taught: get, else load and set; commit, then delete. The run must catch it. */
export function textbookCache(client, storeTimeoutMs = 1_000) {
  const stats = {}
  const keysByTag = new Map()
  const send = (command) =>
    new Promise((resolve, reject) => {
      const deadline = setTimeout(() => reject(new Error('Redis did not answer')), storeTimeoutMs)
      command.then(resolve, reject).finally(() => clearTimeout(deadline))
    })
  const invalidateTags = (tags) =>
    Promise.all(tags.flatMap((tag) => [...(keysByTag.get(tag) ?? [])]).map((key) => send(client.del(key))))

  function define(name, { load, ttl, tags }, knownIds = []) {
    stats[name] = { hits: 0, nearHits: 0, misses: 0 }
    const keyOf = (id) => `${name}:${id}`
    for (const id of knownIds) {
      for (const tag of tags?.(id) ?? []) keysByTag.set(tag, [...(keysByTag.get(tag) ?? []), keyOf(id)])
    }
    async function get(id) {
      const cached = await send(client.get(keyOf(id))).catch(() => null)
      stats[name][cached ? 'hits' : 'misses']++
      if (cached) return JSON.parse(cached)
      const value = await load(id)
      await send((client.pSetEx ?? client.psetex).call(client, keyOf(id), ttl, JSON.stringify(value))).catch(() => {})
      return value
    }
    const invalidate = (id) => send(client.del(keyOf(id)))
    return { get, getMany: (ids) => Promise.all(ids.map(get)), invalidate }
  }

  return { define, invalidateTags, stats: () => stats }
}
