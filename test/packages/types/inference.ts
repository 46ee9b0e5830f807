// Compiled by types.test.ts, never run.
import type { Cache as StockCache } from 'cache-manager'
import { Redis } from 'ioredis'
import { createClient, createCluster } from 'redis'
import { type Collection, createCache, memoryStore } from 'unstale'
import { cacheManager } from 'unstale/cache-manager'
import { redisStore } from 'unstale/redis'

type Equal<A, B> = (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false
/** `typeOf(value).is<T>(true)` compiles only if the type is exactly `T`, so `any` does not pass. */
declare function typeOf<A>(value: A): { is<B>(proof: Equal<A, B>): void }

interface User {
  id: number
  roles: string[]
}
declare function findUser(id: number): Promise<User | null>
declare function findUsers(ids: number[]): Promise<Map<number, User>>
const ttl = '1m'
const cache = createCache({ store: memoryStore() })

// @ts-expect-error: the proof itself must be able to fail
typeOf(JSON.parse('1')).is<number>(true)

// Stores
for (const client of [new Redis(), createClient(), createCluster({ rootNodes: [] })]) redisStore(client)
// @ts-expect-error: a store is required
createCache({})
// @ts-expect-error: a URL is not a client
redisStore('redis://localhost')

// Ids and values
const users = cache.define('user', { load: findUser, ttl })
typeOf(users).is<Collection<number, User | null>>(true)
typeOf(await users.getMany(new Set([1]))).is<(User | null)[]>(true)
typeOf(await users.write(1, async () => 'done')).is<string>(true)
typeOf(await cache.write(async () => 1)).is<number>(true)
typeOf(await cache.getOrLoad('key', () => findUser(1), { ttl })).is<User | null>(true)
// @ts-expect-error: the loader takes a number
users.get('1')
// @ts-expect-error: an id is needed
users.get()
// @ts-expect-error: guards take the collection's id
cache.write((write) => write.guard(users, '1'))
// @ts-expect-error: there is no set
users.set(1, null)
// @ts-expect-error: ttl is required
cache.define('user', { load: findUser })
// @ts-expect-error: a loader is required
cache.define('user', { ttl })

const batched = cache.define('user', { loadMany: findUsers, ttl })
typeOf(batched).is<Collection<number, User | undefined>>(true)

const settings = cache.define('settings', { load: async () => ({ theme: 'dark' }), ttl })
typeOf(await settings.get()).is<{ theme: string }>(true)

cache.define('user', {
  load(id: number, { signal }) {
    typeOf(signal).is<AbortSignal>(true)
    return findUser(id)
  },
  ttl(user) {
    typeOf(user).is<User>(true)
    return ttl
  },
  tags(id, user) {
    typeOf([id, user] as const).is<readonly [number, User | null]>(true)
    return []
  },
})

// frozen
const frozen = await cache.define('user', { load: findUser, ttl, frozen: true }).get(1)
typeOf(frozen).is<{ readonly id: number; readonly roles: readonly string[] } | null>(true)
typeOf(await cache.define('user', { load: findUser, ttl, frozen: false }).get(1)).is<User | null>(true)
declare const maybe: boolean
const maybeFrozen = await cache.define('user', { load: findUser, ttl, frozen: maybe }).get(1)
// @ts-expect-error: it may be frozen
maybeFrozen?.roles.push('admin')

// dependsOn
declare function findMember(id: { org: number; user: string }): Promise<User>
declare function findPair(id: [number, string]): Promise<User>
const table = 'members'
cache.define('a', { load: findUser, ttl, dependsOn: [{ table, id: 'id' }, { table, tag: 'org:{id}' }, { table }] })
cache.define('b', { load: findPair, ttl, dependsOn: [{ table, id: ['org_id', 'user_id'] }] })
const members = cache.define('c', { load: findMember, ttl, dependsOn: [{ table, id: { org: 'o', user: 'u' } }] })
members satisfies Collection<{ org: number; user: string }, User>
// @ts-expect-error: a plain id has one column
cache.define('d', { load: findUser, ttl, dependsOn: [{ table, id: { org: 'o' } }] })
// @ts-expect-error: a composite id has a column for each part
cache.define('e', { load: findMember, ttl, dependsOn: [{ table, id: 'id' }] })
// @ts-expect-error: a part is missing
cache.define('f', { load: findMember, ttl, dependsOn: [{ table, id: { org: 'o' } }] })
// @ts-expect-error: a part is unknown
cache.define('g', { load: findMember, ttl, dependsOn: [{ table, id: { org: 'o', user: 'u', role: 'r' } }] })
// @ts-expect-error: a tuple keeps its length
cache.define('h', { load: findPair, ttl, dependsOn: [{ table, id: ['org_id'] }] })
// @ts-expect-error: a rule has an id or a tag
cache.define('i', { load: findUser, ttl, dependsOn: [{ table, id: 'id', tag: 'org:{id}' }] })

// cache-manager
const manager = cacheManager(cache, { ttl })
manager satisfies StockCache
typeOf(await manager.wrap('key', () => findUser(1))).is<User | null>(true)

// A default ttl
const lasting = createCache({ store: memoryStore(), ttl })
typeOf(lasting.define('user', { load: findUser })).is<Collection<number, User | null>>(true)
typeOf(await lasting.getOrLoad('key', () => 1)).is<number>(true)
cacheManager(lasting, { ttl })
// @ts-expect-error: without a default, ttl is required
cache.getOrLoad('key', () => 1)

// A whole row in place of an object id
type Membership = { org: number; user: number }
const membership = { org: 1, user: 2, role: 'admin' }
const memberships = cache.define('membership', { load: (id: Membership) => ({ ...id, role: 'admin' }), ttl })
typeOf(await memberships.write({ org: 1, user: 2 }, () => 1)).is<number>(true)
await Promise.all([{ org: 1, user: 2 }].map((id) => memberships.get(id)))
// @ts-expect-error: it would invalidate another id
memberships.invalidate(membership)
// @ts-expect-error: it would be stored under another id
memberships.getMany([membership])
cache.write((write) => write.guard(memberships, { org: 1, user: 2 }))
cache
  .define('picked', { load: (id: Membership) => id.org, key: ({ org, user }) => ({ org, user }), ttl })
  .get(membership)
const readAny = <I, V>(collection: Collection<I, V>, id: I) => collection.get(id)
readAny(memberships, { org: 1, user: 2 })
function factory<I>(loadMany: (ids: I[]) => Map<I, string>, id: I) {
  const made: Collection<I, string | undefined> = cache.define('generic', { loadMany, ttl })
  return made.get(id)
}
factory((ids: number[]) => new Map(ids.map((id) => [id, ''])), 1)
