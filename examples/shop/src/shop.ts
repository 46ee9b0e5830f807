// All that the shop reads and writes. Nothing else in the example knows what is cached.
import type { Kysely, Transaction } from 'kysely'
import type { Cache } from 'unstale'
import type { Tables } from './database.ts'

export interface Profile {
  email: string
  name: string
}

export interface OrderLine {
  productId: number
  quantity: number
}

export type Shop = ReturnType<typeof openShop>

export function openShop(cache: Cache, db: Kysely<Tables>) {
  const users = cache.define('user', {
    load: (id: number) => db.selectFrom('users').selectAll().where('id', '=', id).executeTakeFirst(),
    ttl: '10m',
    dependsOn: [{ table: 'users', id: 'id' }],
  })

  // Holds only the id, so that a user's row is cached once.
  const emails = cache.define('email', {
    load: (email: string) => db.selectFrom('users').select('id').where('email', '=', email).executeTakeFirst(),
    key: (email) => email.toLowerCase(),
    ttl: '10m',
    notFoundTtl: '1m',
    dependsOn: [{ table: 'users', id: 'email' }],
  })

  const products = cache.define('product', {
    load: (id: number) => db.selectFrom('products').selectAll().where('id', '=', id).executeTakeFirst(),
    ttl: '1h',
    near: true,
    dependsOn: [{ table: 'products', id: 'id' }],
  })

  // A category has an entry for each order of sorting, and one tag invalidates them all.
  const listings = cache.define('listing', {
    load: ({ category, sort }: { category: string; sort: 'name' | 'price_cents' }) =>
      db.selectFrom('products').selectAll().where('category', '=', category).orderBy(sort).limit(100).execute(),
    ttl: '1h',
    tags: ({ category }) => [`category:${category}`],
    dependsOn: [{ table: 'products', tag: 'category:{category}' }],
  })

  /** An invalidation inside it guards its entry until after the commit. */
  function transaction<R>(work: (tx: Transaction<Tables>) => Promise<R>): Promise<R> {
    return cache.write(() => db.transaction().execute(work))
  }

  async function userByEmail(email: string) {
    const found = await emails.get(email)
    return found && users.get(found.id)
  }

  function signUp({ email, name }: Profile, tokenHash: string) {
    return transaction(async (tx) => {
      const row = { email: email.toLowerCase(), name, token_hash: tokenHash }
      const user = await tx.insertInto('users').values(row).returningAll().executeTakeFirstOrThrow()
      await emails.invalidate(email) // "Not found" may be cached.
      return user
    })
  }

  function updateProfile(id: number, { email, name }: Profile) {
    return transaction(async (tx) => {
      const old = await tx
        .selectFrom('users')
        .select('email')
        .where('id', '=', id)
        .forUpdate()
        .executeTakeFirstOrThrow()
      await tx.updateTable('users').set({ email: email.toLowerCase(), name }).where('id', '=', id).execute()
      await Promise.all([users.invalidate(id), emails.invalidateMany([old.email, email])])
    })
  }

  /** Stock and credit are checked by the database, never against a cached value. */
  function placeOrder(userId: number, lines: OrderLine[]) {
    return transaction(async (tx) => {
      let total = 0
      const categories = new Set<string>()
      // In order of id, so that two orders cannot deadlock.
      for (const { productId, quantity } of lines.toSorted((a, b) => a.productId - b.productId)) {
        const product = await tx
          .updateTable('products')
          .set((row) => ({ stock: row('stock', '-', quantity) }))
          .where('id', '=', productId)
          .returning(['price_cents', 'category'])
          .executeTakeFirstOrThrow()
        total += product.price_cents * quantity
        categories.add(product.category)
      }
      await tx
        .updateTable('users')
        .set((row) => ({ credit_cents: row('credit_cents', '-', total) }))
        .where('id', '=', userId)
        .execute()
      const order = await tx
        .insertInto('orders')
        .values({ user_id: userId, total_cents: total })
        .returningAll()
        .executeTakeFirstOrThrow()
      await Promise.all([
        users.invalidate(userId),
        products.invalidateMany(lines.map((line) => line.productId)),
        cache.invalidateTags([...categories].map((category) => `category:${category}`)),
      ])
      return order
    })
  }

  return { users, products, listings, userByEmail, signUp, updateProfile, placeOrder }
}
