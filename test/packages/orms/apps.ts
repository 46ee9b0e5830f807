/**
 * One small blog on each ORM, set up as the manual says. `migrate` creates the tables with the ORM's own tool, and
 * `drift` lists what that tool would still change. `user` gives a name and then the titles of that user's posts.
 */
import { execFile } from 'node:child_process'
import { createRequire } from 'node:module'
import { join } from 'node:path'
import { promisify } from 'node:util'

const require = createRequire(import.meta.url)

/** The copy that the ORMs here use, which is not the one that `src/` finds. */
export const ownPg = require('pg')

export const TABLES = `CREATE TABLE users (id serial PRIMARY KEY, name text NOT NULL);
  CREATE TABLE posts (id serial PRIMARY KEY, author_id int NOT NULL REFERENCES users ON DELETE CASCADE, title text NOT NULL);
  CREATE INDEX ON posts (author_id)`

export const summary = (user) => (user ? [user.name, ...[...user.posts].map(({ title }) => title).sort()] : [])
const fromRows = (rows) => summary(rows[0] && { name: rows[0].name, posts: rows.filter(({ title }) => title) })
export const poolOf = (pg, url) => new pg.Pool({ connectionString: url }).on('error', () => {})

/** The test runner's own output is bytes, and goes through. */
export function withoutSpinner(task) {
  const { write } = process.stdout
  process.stdout.write = (chunk, ...rest) => typeof chunk === 'string' || write.call(process.stdout, chunk, ...rest)
  return task().finally(() => Object.assign(process.stdout, { write }))
}

export const prismaCalls = (prisma) => ({
  user: async (id) => summary(await prisma.user.findUnique({ where: { id }, include: { posts: true } })),
  rename: (id, name) => prisma.user.update({ where: { id }, data: { name } }),
  remove: (id) => prisma.user.delete({ where: { id } }),
  post: (authorId, title, beforeCommit) =>
    prisma.$transaction(async (tx) => {
      await tx.post.create({ data: { authorId, title } })
      await beforeCommit()
    }),
})

export const drizzleWrites = (db, { users, posts }, eq) => ({
  rename: (id, name) => db.update(users).set({ name }).where(eq(users.id, id)),
  remove: (id) => db.delete(users).where(eq(users.id, id)),
  post: (authorId, title, beforeCommit) =>
    db.transaction(async (tx) => {
      await tx.transaction((nested) => nested.insert(posts).values({ authorId, title }))
      await beforeCommit()
    }),
})

export function mikroEntities(EntitySchema) {
  const id = { type: 'number', primary: true }
  const entities = [
    new EntitySchema({
      name: 'Users',
      properties: { id, name: { type: 'text' }, posts: { kind: '1:m', entity: () => entities[1], mappedBy: 'author' } },
    }),
    new EntitySchema({
      name: 'Posts',
      properties: {
        id,
        title: { type: 'text' },
        author: { kind: 'm:1', entity: () => entities[0], deleteRule: 'cascade', index: true },
      },
    }),
  ]
  return entities
}

export const mikroCalls = (orm, [Users, Posts]) => ({
  drift: async () => (await orm.schema.getUpdateSchemaSQL({ wrap: false })).split('\n').filter(Boolean),
  user: async (id) =>
    summary(await orm.em.fork({ disableContextResolution: true }).findOne(Users, id, { populate: ['posts'] })),
  async rename(id, name) {
    const em = orm.em.fork()
    em.getReference(Users, id).name = name
    await em.flush()
  },
  remove: (id) => orm.em.fork().nativeDelete(Users, id),
  post: (author, title, beforeCommit) =>
    orm.em.fork().transactional(async (em) => {
      await em.insert(Posts, { author, title })
      await beforeCommit()
    }),
  close: () => orm.close(),
})

export async function kyselyApp(dialect) {
  const { Kysely, Migrator, sql } = await import('kysely')
  const { jsonArrayFrom } = await import('kysely/helpers/postgres')
  const db = new Kysely({ dialect })
  const getMigrations = async () => ({ first: { up: (tx) => sql.raw(TABLES).execute(tx) } })
  const migrate = async () => {
    const { error, results } = await new Migrator({ db, provider: { getMigrations } }).migrateToLatest()
    if (error) throw error
    return results
  }
  const titles = (eb) =>
    jsonArrayFrom(eb.selectFrom('posts').select('title').whereRef('author_id', '=', 'users.id')).as('posts')
  return {
    migrate,
    drift: migrate,
    user: async (id) =>
      summary(await db.selectFrom('users').select(['name', titles]).where('id', '=', id).executeTakeFirst()),
    rename: (id, name) => db.updateTable('users').set({ name }).where('id', '=', id).execute(),
    remove: (id) => db.deleteFrom('users').where('id', '=', id).execute(),
    post: (id, title, beforeCommit) =>
      db
        .transaction()
        .setIsolationLevel('serializable')
        .execute(async (tx) => {
          await tx.insertInto('posts').values({ author_id: id, title }).execute()
          await beforeCommit()
        }),
    close: () => db.destroy(),
  }
}

export const APPS = {
  async pg(pg, url) {
    const pool = poolOf(pg, url)
    const RENAME = 'UPDATE users SET name = $2 WHERE id = $1'
    const USER = 'SELECT name, title FROM users u LEFT JOIN posts p ON p.author_id = u.id WHERE u.id = $1'
    return {
      migrate: () => pool.query(TABLES),
      user: async (id) => fromRows((await pool.query(USER, [id])).rows),
      rename: (id, name) => pool.query(RENAME, [id, name]),
      remove: (id) => pool.query('DELETE FROM users WHERE id = $1', [id]),
      async post(id, title, beforeCommit) {
        const client = await pool.connect()
        try {
          await client.query('BEGIN')
          await client.query('INSERT INTO posts (author_id, title) VALUES ($1, $2)', [id, title])
          await beforeCommit()
          await client.query('COMMIT')
        } catch (error) {
          await client.query('ROLLBACK')
          throw error
        } finally {
          client.release()
        }
      },
      close: () => pool.end(),
    }
  },

  async Prisma(pg, url) {
    const { PrismaPg } = await import('@prisma/adapter-pg')
    const { PrismaClient } = await import('@prisma/client')
    const pool = poolOf(pg, url)
    const prisma = new PrismaClient({
      adapter: new PrismaPg(pool),
      transactionOptions: { maxWait: 60_000, timeout: 60_000 },
    })
    const migrate = async () => {
      const script = join(import.meta.dirname, 'prisma-migrate.ts')
      return Number((await promisify(execFile)(process.execPath, ['--import', 'tsx', script, url])).stdout)
    }
    return {
      prisma,
      migrate,
      drift: async () => Array(await migrate()).fill('a step'),
      ...prismaCalls(prisma),
      close: () => prisma.$disconnect().then(() => pool.end()),
    }
  },

  async Drizzle(pg, url, { cache } = {}) {
    const { drizzle } = await import('drizzle-orm/node-postgres')
    const { eq } = await import('drizzle-orm')
    const schema = await import('./drizzle-schema.ts')
    const { users, posts } = schema
    const pool = poolOf(pg, url)
    const db = drizzle(pool, { schema, cache })
    const push = () => withoutSpinner(() => require('drizzle-kit/api').pushSchema({ users, posts }, db))
    const joined = (id) =>
      db
        .select({ name: users.name, title: posts.title })
        .from(users)
        .leftJoin(posts, eq(posts.authorId, users.id))
        .where(eq(users.id, id))
    return {
      migrate: async () => (await push()).apply(),
      drift: async () => (await push()).statementsToExecute,
      // Drizzle's own cache does not cover its relational queries.
      user: async (id) =>
        cache
          ? fromRows(await joined(id))
          : summary(await db.query.users.findFirst({ where: eq(users.id, id), with: { posts: true } })),
      ...drizzleWrites(db, schema, eq),
      close: () => pool.end(),
    }
  },

  async Kysely(pg, url) {
    const { PostgresDialect } = await import('kysely')
    return kyselyApp(new PostgresDialect({ pool: poolOf(pg, url) }))
  },

  async Knex(pg, url) {
    const pool = poolOf(pg, url)
    const knex = require('knex')({ client: 'pg', connectionPool: pool })
    const migrationSource = {
      getMigrations: async () => ['first'],
      getMigrationName: String,
      getMigration: async () => ({ up: (tx) => tx.raw(TABLES), down() {} }),
    }
    const migrate = async () => (await knex.migrate.latest({ migrationSource }))[1]
    return {
      migrate,
      drift: migrate,
      user: async (id) =>
        fromRows(await knex('users').leftJoin('posts', 'author_id', 'users.id').where('users.id', id)),
      rename: (id, name) => knex('users').update({ name }).where({ id }),
      remove: (id) => knex('users').delete().where({ id }),
      post: (id, title, beforeCommit) =>
        knex.transaction(async (tx) => {
          await tx('posts').insert({ author_id: id, title })
          await beforeCommit()
        }),
      close: () => knex.destroy().then(() => pool.ending || pool.end()),
    }
  },

  async TypeORM(pg, url) {
    const { DataSource, EntitySchema } = require('typeorm')
    const id = { type: Number, primary: true, generated: true }
    const entities = [
      new EntitySchema({
        name: 'users',
        columns: { id, name: { type: 'text' } },
        relations: { posts: { type: 'one-to-many', target: 'posts', inverseSide: 'author' } },
      }),
      new EntitySchema({
        name: 'posts',
        columns: { id, author_id: { type: Number }, title: { type: 'text' } },
        relations: {
          author: { type: 'many-to-one', target: 'users', joinColumn: { name: 'author_id' }, onDelete: 'CASCADE' },
        },
        indices: [{ columns: ['author_id'] }],
      }),
    ]
    const source = await new DataSource({ type: 'postgres', url, driver: pg, entities }).initialize()
    const users = source.getRepository('users')
    return {
      migrate: () => source.synchronize(),
      drift: async () => (await source.driver.createSchemaBuilder().log()).upQueries,
      user: async (id) => summary(await users.findOne({ where: { id }, relations: { posts: true } })),
      rename: (id, name) => users.save({ id, name }),
      remove: (id) => users.delete(id),
      post: (id, title, beforeCommit) =>
        source.transaction('REPEATABLE READ', async (tx) => {
          await tx.insert('posts', { author_id: id, title })
          await beforeCommit()
        }),
      close: () => source.destroy(),
    }
  },

  async Sequelize(pg, url) {
    const { Sequelize, DataTypes } = require('sequelize')
    const { Umzug, SequelizeStorage } = require('umzug')
    const sequelize = new Sequelize(url, {
      dialectModule: pg,
      logging: false,
      define: { timestamps: false },
      pool: { max: 10 },
    })
    const User = sequelize.define('users', { name: DataTypes.TEXT })
    const Post = sequelize.define('posts', { title: DataTypes.TEXT }, { indexes: [{ fields: ['author_id'] }] })
    User.hasMany(Post, { foreignKey: 'author_id', onDelete: 'CASCADE' })
    const migrations = [{ name: 'first', up: () => sequelize.sync() }]
    const migrate = () =>
      new Umzug({ migrations, storage: new SequelizeStorage({ sequelize }), logger: undefined }).up()
    return {
      migrate,
      drift: migrate,
      user: async (id) => summary(await User.findByPk(id, { include: Post })),
      rename: (id, name) => User.update({ name }, { where: { id } }),
      remove: (id) => User.destroy({ where: { id } }),
      // It writes through a temporary function.
      post: (id, title, beforeCommit) =>
        sequelize.transaction(async (transaction) => {
          await Post.findOrCreate({ where: { author_id: id, title }, transaction })
          await beforeCommit()
        }),
      close: () => sequelize.close(),
    }
  },

  async MikroORM(pg, url) {
    const { MikroORM, EntitySchema, PostgreSqlKnexDialect } = require('@mikro-orm/postgresql')
    class CachedDialect extends PostgreSqlKnexDialect {
      _driver() {
        return pg
      }
    }
    const entities = mikroEntities(EntitySchema)
    const orm = await MikroORM.init({ clientUrl: url, entities, driverOptions: { client: CachedDialect } })
    return {
      migrate: () => orm.schema.updateSchema(),
      ...mikroCalls(orm, entities),
    }
  },
}
