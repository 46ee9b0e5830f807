// Does what `prisma db push` does, with the WebAssembly build of Prisma Migrate's engine, and prints the number of steps.
import { readFileSync } from 'node:fs'
import { PrismaPg } from '@prisma/adapter-pg'
import { bindMigrationAwareSqlAdapterFactory } from '@prisma/driver-adapter-utils'
import * as bindings from '@prisma/schema-engine-wasm/schema_engine_bg'

import pg from 'pg'

const wasm = new URL('node_modules/@prisma/schema-engine-wasm/schema_engine_bg.wasm', import.meta.url)
const { instance } = await WebAssembly.instantiate(readFileSync(wasm), { './schema_engine_bg.js': bindings })
bindings.__wbg_set_wasm(instance.exports)
instance.exports.__wbindgen_start()

const path = 'prisma/schema.prisma'
const content = readFileSync(new URL(path, import.meta.url), 'utf8')

/** The adapter does not know the types "char" and name, which the engine reads from the catalog, so they pass as text. */
class CatalogPool extends pg.Pool {
  async query(...args) {
    const result = await super.query(...args)
    for (const field of result.fields ?? [])
      if (field.dataTypeID === 18 || field.dataTypeID === 19) field.dataTypeID = 25
    return result
  }
}

const adapter = new PrismaPg(new CatalogPool({ connectionString: process.argv[2] }))
const engine = await bindings.SchemaEngine.new(
  { datamodels: [[path, content]] },
  () => {},
  bindMigrationAwareSqlAdapterFactory(adapter),
)
const filters = { externalTables: [], externalEnums: [] }
const { executedSteps } = await engine.schemaPush({ force: true, schema: { files: [{ path, content }] }, filters })
// The engine leaves timers running.
process.stdout.write(`${executedSteps}`, () => process.exit())
