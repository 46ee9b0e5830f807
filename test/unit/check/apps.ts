// Scenarios as a user would write them. The command's tests load this module too.
const rename = (db) => db.set('user:1', { name: 'Grace' })

function shop({ db, createCache }) {
  const cache = createCache()
  const users = cache.define('user', { load: (id) => db.get(`user:${id}`), ttl: '1h' })
  const names = cache.define('names', {
    load: async () => Object.values(await db.scan('user:')).map(({ name }) => name),
    ttl: '1h',
  })
  return { db, cache, users, names }
}

const scenario = (name, calls) => ({
  name,
  rows: { 'user:1': { name: 'Ada' } },
  app: (tools) => calls(shop(tools), tools),
})

export const guarded = scenario('guarded', ({ db, users }) => ({
  reads: { getUser: () => users.get(1) },
  writes: { rename: () => users.write(1, () => rename(db)) },
}))

export const invalidatesBeforeCommit = scenario('invalidates before the commit', ({ db, users }) => ({
  reads: { getUser: () => users.get(1) },
  writes: {
    rename: () =>
      db.transaction(async (transaction) => {
        await rename(transaction)
        await users.invalidate(1)
      }),
  },
}))

export const forgetsCollection = scenario('forgets a collection', ({ db, users, names }) => ({
  reads: { getUser: () => users.get(1), listNames: () => names.get() },
  writes: { rename: () => users.write(1, () => rename(db)) },
}))

export const cacheAside = scenario('cache-aside by hand', ({ db }, { plainCache }) => ({
  reads: {
    async getUser() {
      const cached = await plainCache.get('user:1')
      if (cached) return cached
      const user = await db.get('user:1')
      await plainCache.set('user:1', user)
      return user
    },
  },
  writes: { rename: () => rename(db).then(() => plainCache.delete('user:1')) },
}))
