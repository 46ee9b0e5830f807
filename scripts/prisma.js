// Generates the Prisma client of a directory, by default the one that the docs' samples import, unless it matches the schema already.
import { spawnSync } from 'node:child_process'
import { existsSync, readFileSync } from 'node:fs'

const dir = process.argv[2] ?? 'test/packages/integrations'
const generatedFrom = `${dir}/node_modules/.prisma/client/schema.prisma`
const read = (path) => readFileSync(path, 'utf8')

if (!existsSync(generatedFrom) || read(generatedFrom) !== read(`${dir}/prisma/schema.prisma`)) {
  const { status } = spawnSync(process.execPath, ['node_modules/prisma/build/index.js', 'generate'], {
    cwd: dir,
    stdio: ['ignore', 'ignore', 2],
    // Generating needs no migration engine, but Prisma downloads one unless it is given a path. No telemetry either.
    env: { ...process.env, PRISMA_SCHEMA_ENGINE_BINARY: process.execPath, CHECKPOINT_DISABLE: '1' },
  })
  process.exit(status ?? 1)
}
