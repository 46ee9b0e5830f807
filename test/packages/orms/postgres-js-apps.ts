/** The blog of `apps.ts`, on the ORMs that take postgres.js. */
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { createRequire } from 'node:module'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { eq } from 'drizzle-orm'
import { drizzle } from 'drizzle-orm/postgres-js'
import { migrate } from 'drizzle-orm/postgres-js/migrator'
import { PostgresJSDialect } from 'kysely-postgres-js'
import { drizzleWrites, kyselyApp, summary } from './apps.ts'
import * as schema from './drizzle-schema.ts'

/** What `drizzle-kit generate` writes. */
async function generate(folder) {
  const { generateDrizzleJson, generateMigration } = createRequire(import.meta.url)('drizzle-kit/api')
  const statements = await generateMigration(generateDrizzleJson({}), generateDrizzleJson(schema))
  mkdirSync(join(folder, 'meta'))
  writeFileSync(join(folder, 'meta/_journal.json'), JSON.stringify({ entries: [{ tag: 'first', when: 1 }] }))
  writeFileSync(join(folder, 'first.sql'), statements.join('--> statement-breakpoint'))
}

export const ON_POSTGRES_JS = {
  async Drizzle({ postgres }, url) {
    const client = postgres(url, { prepare: false, onnotice() {} })
    const db = drizzle(client, { schema })
    return {
      async migrate() {
        const migrationsFolder = mkdtempSync(join(tmpdir(), 'unstale-drizzle-'))
        await generate(migrationsFolder)
        // The second run must see that the first has been applied.
        for (let run = 0; run < 2; run++) await migrate(db, { migrationsFolder })
        rmSync(migrationsFolder, { recursive: true })
      },
      user: async (id) =>
        summary(await db.query.users.findFirst({ where: eq(schema.users.id, id), with: { posts: true } })),
      ...drizzleWrites(db, schema, eq),
      close: () => client.end(),
    }
  },

  Kysely: ({ postgres }, url) => kyselyApp(new PostgresJSDialect({ postgres: postgres(url, { onnotice() {} }) })),
}
