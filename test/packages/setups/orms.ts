/** The blog of `../orms/apps.ts`, on the other releases of its ORMs. */
import assert from 'node:assert/strict'
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { EntitySchema, MikroORM } from '@mikro-orm/postgresql'
import { PrismaPg } from '@prisma/adapter-pg'
import { PrismaClient } from '@prisma/client'
import * as builder from '@prisma/orm-postgres/contract-builder'
import { createPostgresControlClient } from '@prisma/orm-postgres/control'
import prisma8 from '@prisma/orm-postgres/runtime'
import { defineRelations, eq } from 'drizzle-orm'
import { drizzle as drizzleOnPg } from 'drizzle-orm/node-postgres'
import { index, integer, pgTable, serial, text } from 'drizzle-orm/pg-core'
import { drizzle as drizzleOnPostgresJs } from 'drizzle-orm/postgres-js'
import ownPg from 'pg'
import { POSTGRES_JS } from '../../servers/sql/drivers.ts'
import { startStages } from '../../servers/sql/stage.ts'
import { drizzleWrites, mikroCalls, mikroEntities, poolOf, prismaCalls, summary, TABLES } from '../orms/apps.ts'
import { testApp } from '../orms/scenario.ts'

const stage = await startStages()

function prisma6(pg, url) {
  const pool = poolOf(pg, url)
  const prisma = new PrismaClient({ adapter: new PrismaPg(pool), transactionOptions: { timeout: 60_000 } })
  return {
    // Its migrations need an engine that is not on npm.
    migrate: () => prisma.$executeRawUnsafe(TABLES),
    ...prismaCalls(prisma),
    close: () => prisma.$disconnect().then(() => pool.end()),
  }
}

const { defineContract, postgres15, postgresDriver, rel, autoincrement } = builder
const contract = defineContract(
  { requiredCapabilities: [...postgres15, ...postgresDriver] },
  ({ field, model, type }) => {
    const id = () => field.column(type.Int()).id().default(autoincrement())
    const User = model('User', { fields: { id: id(), name: field.column(type.String()) } })
    const Post = model('Post', {
      fields: { id: id(), authorId: field.column(type.Int()).column('author_id'), title: field.column(type.String()) },
      relations: { author: rel.belongsTo(User, { from: 'authorId', to: 'id' }).sql({ fk: { onDelete: 'cascade' } }) },
    })
    const posts = rel.hasMany(Post, { by: 'authorId' })
    return { models: { User: User.relations({ posts }).sql({ table: 'users' }), Post: Post.sql({ table: 'posts' }) } }
  },
)

function newestPrisma(pg, url) {
  const pool = poolOf(pg, url)
  const db = prisma8({ contract, pg: pool })
  const { User } = db.orm.public
  /** What `prisma db update` does. */
  async function update(mode) {
    const control = createPostgresControlClient({ connection: url })
    const cwd = mkdtempSync(join(tmpdir(), 'unstale-prisma-'))
    const result = await control
      .dbUpdate({
        contract,
        mode,
        migrationsDir: cwd,
        invocation: { cwd, dbGiven: true },
        answerQuestions: async () => [],
      })
      .finally(() => control.close())
    rmSync(cwd, { recursive: true })
    assert.ok(result.ok, JSON.stringify(result))
    return result.value.plan.operations
  }
  return {
    migrate: () => update('apply'),
    drift: () => update('plan'),
    user: async (id) => summary(await User.include('posts').first({ id })),
    rename: (id, name) => User.where({ id }).updateFirst({ name }),
    remove: (id) => User.where({ id }).deleteFirst(),
    post: (authorId, title, beforeCommit) =>
      db.transaction(async (tx) => {
        await tx.orm.public.Post.create({ authorId, title })
        await beforeCommit()
      }),
    close: () => db.close().then(() => pool.end()),
  }
}

async function mikroOrm7(pg, url) {
  const entities = mikroEntities(EntitySchema)
  const schemaGenerator = { ignoreTriggers: true }
  const orm = await MikroORM.init({ clientUrl: url, entities, schemaGenerator, driverOptions: { Client: pg.Client } })
  return { migrate: () => orm.schema.update(), ...mikroCalls(orm, entities) }
}

const users = pgTable('users', { id: serial().primaryKey(), name: text().notNull() })
const authorId = integer('author_id')
  .notNull()
  .references(() => users.id, { onDelete: 'cascade' })
const posts = pgTable('posts', { id: serial().primaryKey(), authorId, title: text().notNull() }, (table) => [
  index('posts_author').on(table.authorId),
])
const relations = defineRelations({ users, posts }, (r) => ({
  users: { posts: r.many.posts({ from: r.users.id, to: r.posts.authorId }) },
}))

function drizzle1(drizzle, client) {
  const db = drizzle({ client, relations })
  return {
    async migrate() {
      const { generateDrizzleJson, generateMigration } = await import('drizzle-kit/api-postgres')
      const snapshots = await Promise.all([{}, { users, posts }].map((schema) => generateDrizzleJson(schema)))
      for (const statement of await generateMigration(...snapshots)) await db.execute(statement)
    },
    user: async (id) => summary(await db.query.users.findFirst({ where: { id }, with: { posts: true } })),
    ...drizzleWrites(db, { users, posts }, eq),
    close: () => client.end(),
  }
}

const onPg = { driver: ownPg }
testApp(stage, 'Prisma 6', prisma6, onPg)
// Each query awaits the one before on its connection, so a loader may rest on any other.
testApp(stage, 'Prisma 8', newestPrisma, { ...onPg, storesLoads: false })
testApp(stage, 'MikroORM 7', mikroOrm7, onPg)
testApp(stage, 'Drizzle 1', (pg, url) => drizzle1(drizzleOnPg, poolOf(pg, url)), onPg)
for (const through of Object.keys(POSTGRES_JS)) {
  const open = ({ postgres }, url) => drizzle1(drizzleOnPostgresJs, postgres(url))
  testApp(stage, `Drizzle 1 on ${through}`, open, { through })
}
