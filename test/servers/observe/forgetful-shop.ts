// An application with three invalidations left out.
import { Redis } from 'ioredis'
import pg from 'pg'
import { createCache } from '../../../src/index.ts'
import { redisStore } from '../../../src/stores/redis/index.ts'

export const SCHEMA = `
  DROP TABLE IF EXISTS users, products;
  CREATE TABLE users (id int, email text, role text);
  CREATE TABLE products (id int, category text, name text, price int);
  INSERT INTO users VALUES (1, 'ada@example.com', 'secret-admin');
  INSERT INTO products VALUES (1, 'tea', 'secret-green', 1234), (2, 'tea', 'secret-black', 2345)`

export function openShop({ redisUrl, databaseUrl, prefix, sample = 0, onError = undefined }) {
  const redis = new Redis(redisUrl)
  const pool = new pg.Pool({ connectionString: databaseUrl })
  const cache = createCache({ store: redisStore(redis), prefix, ttl: '1h', storeTimeout: '20s', onError })
  const rows = async (text, ...values) => (await pool.query(text, values)).rows
  const first = (text) => async (id) => (await rows(text, id))[0]

  const users = cache.define('user', { load: first('SELECT * FROM users WHERE id = $1'), sample })
  const logins = cache.define('login', { load: first('SELECT * FROM users WHERE email = $1'), sample, near: true })
  const products = cache.define('product', { load: first('SELECT * FROM products WHERE id = $1'), sample })
  const shelves = cache.define('shelf', {
    load: (category) => rows('SELECT name FROM products WHERE category = $1 ORDER BY id', category),
    tags: (category) => [`category:${category}`],
    sample,
  })
  const baskets = cache.define('basket', { load: async (id) => ({ items: await products.getMany([id]) }), sample })

  return {
    cache,
    collections: { users, logins, products, shelves, baskets },
    /** It leaves out the lookup by email. */
    demote: (id) => users.write(id, () => rows("UPDATE users SET role = 'secret-guest' WHERE id = $1", id)),
    /** It leaves out the category's tag. */
    rename: (id) => products.write(id, () => rows("UPDATE products SET name = 'secret-red' WHERE id = $1", id)),
    /** It invalidates nothing. */
    reprice: (id) => rows('UPDATE products SET price = 4321 WHERE id = $1', id),
    close: () => cache.close().finally(() => pool.end().then(() => redis.disconnect())),
  }
}

// For the command line.
export const cache = process.env.SHOP && openShop(JSON.parse(process.env.SHOP)).cache
