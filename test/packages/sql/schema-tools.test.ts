/** The real tools, first without and then with the line that the install prints. */
import assert from 'node:assert/strict'
import { execFile } from 'node:child_process'
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { join, resolve } from 'node:path'
import { test } from 'node:test'
import { pathToFileURL } from 'node:url'
import { startDatabases } from '../../servers/sql/databases.ts'
import { node22 } from '../../support/node22.ts'

const database = await startDatabases()

const DRIZZLE = "schemaFilter: ['!pgunstale*'],"

/** A project that has the packages of this folder. */
async function setUp(t, folder = 'test/packages/tools') {
  const made = await database(t, 'CREATE TABLE item (id serial PRIMARY KEY, name text NOT NULL)')
  const cwd = mkdtempSync(resolve(folder, '.scratch-'))
  t.after(() => rmSync(cwd, { recursive: true }))
  const env = { DATABASE_URL: made.urlOf(), DO_NOT_TRACK: '1' }
  const node = (...args) =>
    new Promise<string>((done) => execFile(node22(), args, { cwd, env }, (_, stdout, stderr) => done(stdout + stderr)))
  return {
    ...made,
    node,
    write: (name, text) => writeFileSync(join(cwd, name), text),
    sql: (...args) => node(resolve('dist/cli/main.js'), 'sql', ...args),
  }
}

const lineFor = (file, said) => said.split(`Add this line to ${file}: `)[1]?.split('\n')[0]

test('Drizzle Kit 1.0 leaves the schema alone with the line that install prints', async (t) => {
  const { node, write, sql, due } = await setUp(t)
  const configure = (line) =>
    write(
      'drizzle.config.js',
      `export default {\n${line}\ndialect: 'postgresql', schema: './schema.js', dbCredentials: { url: process.env.DATABASE_URL } }`,
    )
  write(
    'schema.js',
    `import { pgTable, serial, text } from 'drizzle-orm/pg-core'
    export const item = pgTable('item', { id: serial().primaryKey(), name: text().notNull() })`,
  )
  const push = () => node('../node_modules/drizzle-kit/bin.js', 'push')
  configure(`// ${DRIZZLE}`)
  const line = lineFor('drizzle.config.js', await sql('install'))
  assert.match(await push(), /pgunstale/)

  configure(line)
  assert.match(await push(), /No changes/)
  assert.deepEqual(await due(), [])

  const filters = {
    a: "['public']",
    b: "'public'",
    c: 'filters',
    d: "['*']",
    e: "['!audit']",
    f: '[]',
    g: '["*", "!pgunstale"]',
  }
  for (const [name, filter] of Object.entries(filters))
    write(`drizzle.${name}.config.ts`, `export default { schemaFilter: ${filter} }`)
  assert.equal(
    lineFor('drizzle.d.config.ts and drizzle.e.config.ts and drizzle.f.config.ts', await sql('status')),
    line,
  )
})

test('MikroORM 7 leaves the triggers alone with the line that installTriggers prints', async (t) => {
  const { node, write, sql } = await setUp(t)
  const configure = (line) =>
    write(
      'mikro-orm.config.js',
      `import { EntitySchema } from '@mikro-orm/postgresql'
      const Item = new EntitySchema({ name: 'Item', properties: { id: { type: 'number', primary: true }, name: { type: 'text' } } })
      export default { ${line} clientUrl: process.env.DATABASE_URL, entities: [Item] }`,
    )
  write(
    'diff.js',
    `import { MikroORM } from '@mikro-orm/postgresql'
    import config from './mikro-orm.config.js'
    const orm = await MikroORM.init(config)
    console.log('Diff:', await orm.schema.getUpdateSchemaSQL({ wrap: false }))
    await orm.close()`,
  )
  write(
    'install.js',
    `import { installTriggers } from '${pathToFileURL('dist/sql/index.js')}'
    await installTriggers({ connection: process.env.DATABASE_URL })`,
  )
  configure('schemaGenerator: { ignoreTriggers: false },')
  const line = lineFor('mikro-orm.config.js', await node('install.js'))
  assert.match(await node('diff.js'), /drop trigger/)

  configure(line)
  const [diff, status] = await Promise.all([node('diff.js'), sql('status')])
  assert.equal(diff.trim(), 'Diff:')
  assert.doesNotMatch(status, /MikroORM/)
  assert.equal(lineFor('its configuration, unless that has it', status), DRIZZLE)
})

test('nothing is said of their earlier versions', async (t) => {
  const { sql } = await setUp(t, 'test/packages/orms')
  const said = await sql('install')
  assert.match(said, /Installed triggers on 1 table/)
  assert.doesNotMatch(said, /Add this line/)
})
