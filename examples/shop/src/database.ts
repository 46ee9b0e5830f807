import { type Generated, Kysely, PostgresDialect } from 'kysely'
import pg from 'pg'

export interface Tables {
  users: { id: Generated<number>; email: string; name: string; token_hash: string; credit_cents: Generated<number> }
  products: { id: Generated<number>; name: string; category: string; price_cents: number; stock: number }
  orders: { id: Generated<number>; user_id: number; total_cents: number }
}

export function connect(url: string): { pool: pg.Pool; db: Kysely<Tables> } {
  const pool = new pg.Pool({ connectionString: url })
  pool.on('error', (error) => console.error(`PostgreSQL: ${error.message}`))
  return { pool, db: new Kysely<Tables>({ dialect: new PostgresDialect({ pool }) }) }
}
