import type { Pool } from 'pg'

export interface Product {
  id: number
  name: string
  cents: number
  /** Rises with every write, which is how a stale read is recognised. */
  version: number
}

export interface Database {
  find(id: number): Promise<Product>
  /** Commits a new price, and returns the product's new version. */
  reprice(id: number, cents: number): Promise<number>
}

/** Products 0 to `count - 1` in a new table. Its name is ours, never the user's text. */
export async function postgresDatabase(pool: Pool, table: string, count: number): Promise<Database> {
  await pool.query(`
    create table ${table} (id int primary key, name text not null, cents int not null, version int not null);
    insert into ${table} select id, 'Product ' || id, 1000, 1 from generate_series(0, ${count - 1}) id`)
  return {
    async find(id) {
      return (await pool.query(`select * from ${table} where id = $1`, [id])).rows[0]
    },
    async reprice(id, cents) {
      const update = `update ${table} set cents = $2, version = version + 1 where id = $1 returning version`
      return (await pool.query(update, [id, cents])).rows[0].version
    },
  }
}
