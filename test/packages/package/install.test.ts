import assert from 'node:assert/strict'
import { execFile } from 'node:child_process'
import {
  cpSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  realpathSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs'
import { tmpdir } from 'node:os'
import { dirname, join } from 'node:path'
import { after, test } from 'node:test'
import { pathToFileURL } from 'node:url'
import { promisify } from 'node:util'
import { build } from 'esbuild'
import { binOf, entryPoints, manifest, ROOT } from '../../support/manifest.ts'
import { startPostgres } from '../../support/postgres.ts'
import { startRedis } from '../../support/redis.ts'

const TOOLS = 'test/packages/integrations'
const peers = Object.keys(manifest.peerDependencies)
const names = entryPoints.map(({ name }) => name)
const temp = realpathSync(mkdtempSync(join(tmpdir(), 'unstale-package-')))
const redis = await startRedis()
after(async () => {
  await redis.stop()
  rmSync(temp, { recursive: true })
})

async function run(cwd, program, ...args) {
  const env = { ...process.env, REDIS_URL: redis.url }
  const { stdout } = await promisify(execFile)(program, args, { cwd, env, timeout: 400_000 }).catch((error) => {
    throw new Error(`${error.message}\n${error.stdout}`)
  })
  return stdout.trim()
}
const node = (cwd, ...args) => run(cwd, process.execPath, ...args)

/** A repository of the working tree's files, since packing builds, and other tests are using dist/. */
async function snapshot() {
  const dir = join(temp, 'repository')
  const skipped = /^(node_modules|dist|test|bench|examples|\.git)$/
  for (const name of readdirSync(ROOT))
    if (!skipped.test(name)) cpSync(join(ROOT, name), join(dir, name), { recursive: true })
  const git = (...args) => run(dir, 'git', '-c', 'user.name=test', '-c', 'user.email=test@example.com', ...args)
  await git('init')
  await git('add', '.')
  await git('commit', '--no-gpg-sign', '--no-verify', '-m', 'Snapshot')
  return dir
}

async function install(name, source) {
  const dir = join(temp, name)
  cpSync(join(ROOT, 'test/packages/package/app'), dir, { recursive: true })
  writeFileSync(join(dir, 'package.json'), '{ "private": true }')
  await run(dir, 'npm', 'install', '--prefer-offline', '--no-audit', '--no-fund', source)
  return dir
}

const repository = await snapshot()
symlinkSync(join(ROOT, 'node_modules'), join(repository, 'node_modules'))
await run(repository, 'npm', 'pack', '--pack-destination', temp)
const tarball = join(temp, `${manifest.name}-${manifest.version}.tgz`)
const packed = await install('packed', tarball)

const withPeers = join(temp, 'with-peers')
cpSync(packed, withPeers, { recursive: true })
for (const name of [...peers, '@types/node', '@types/pg']) {
  const link = join(withPeers, 'node_modules', name)
  mkdirSync(dirname(link), { recursive: true })
  // Release 4 of postgres.js has no CommonJS build.
  symlinkSync(join(ROOT, 'node_modules', name === 'postgres' ? 'postgres3' : name), link)
}

async function runsWithoutPeers(dir) {
  assert.deepEqual(
    peers.filter((peer) => existsSync(join(dir, 'node_modules', peer))),
    [],
  )
  assert.equal(await node(dir, 'rename.mjs'), 'import: Ada Grace\nrequire: Ada Grace')
  const { schedules, stale } = JSON.parse(await run(dir, 'node_modules/.bin/unstale', 'check', 'generation', '--json'))
  assert.deepEqual([schedules, stale], [10, 0])
}

test('from npm pack, the library and the command run with no optional peer', () => runsWithoutPeers(packed))

test('from a git URL, the library and the command run with no optional peer', async () => {
  await runsWithoutPeers(await install('cloned', `git+${pathToFileURL(repository)}`))
})

test('it installs into an application that depends on old Redis clients, and the commands pass over those', async () => {
  const dir = join(temp, 'old-clients')
  mkdirSync(dir)
  writeFileSync(join(dir, 'package.json'), JSON.stringify({ dependencies: { ioredis: '^4.28.5', redis: '^4.7.0' } }))
  await run(dir, 'npm', 'install', '--prefer-offline', '--no-audit', '--no-fund', tarball)
  const invalidate = () =>
    run(dir, join(dir, 'node_modules/.bin/unstale'), 'invalidate', '--tag=sale', '--no-check', '--redis', redis.url)
  await assert.rejects(invalidate(), /needs a Redis client.*must be 5 or later/)
  symlinkSync(join(ROOT, 'node_modules/iovalkey'), join(dir, 'node_modules/iovalkey'))
  assert.match(await invalidate(), /sale/)
})

test('neither driver of the query cache needs the other', async () => {
  for (const [peer, entry, name] of [
    ['pg', 'sql', 'cachedPg'],
    ['postgres', 'postgres-js', 'cachedPostgres'],
  ]) {
    const dir = join(temp, `with-${peer}`)
    cpSync(packed, dir, { recursive: true })
    symlinkSync(join(ROOT, 'node_modules', peer), join(dir, 'node_modules', peer))
    const program = `import { ${name} } from 'unstale/${entry}'; console.log(${name}().stats())`
    assert.equal(await node(dir, '--input-type=module', '-e', program), '[]')
  }
})

test('import and require give the same names for every entry point', async () => {
  const found = JSON.parse(await node(withPeers, '--no-experimental-require-module', 'exports.mjs', ...names))
  for (const name of names) {
    assert.ok(found[name].imported.length > 0, `${name} exports nothing`)
    assert.deepEqual(found[name].required, found[name].imported, name)
  }
})

test('the root entry loads no checker, command line, driver or other entry point', async () => {
  const files = JSON.parse(
    await node(withPeers, '-p', "require('unstale'), JSON.stringify(Object.keys(require.cache))"),
  )
  assert.ok(files.some((file) => file.endsWith('cache/cache.js')))
  const allowed = [
    /unstale\/dist\/cjs\/(?!check\/|feeds\/|integrations\/|observe\/otel|stores\/redis|testing\/|write-behind\/)/,
    /node_modules\/(denque|lru-cache|ms|@?msgpackr[\w-]*|node-gyp-build-optional-packages|detect-libc)\//,
  ]
  assert.deepEqual(
    files.filter((file) => !allowed.some((pattern) => pattern.test(file))),
    [],
  )
})

test('the two builds work together, whichever makes the cache', async () => {
  await node(withPeers, 'mixed.mjs')
})

test('a bundle of every entry point parses SQL with no node_modules in reach', async (t) => {
  const postgres = await startPostgres()
  t.after(() => postgres.stop())
  const entries = names.map((name, index) => `export * as entry${index} from '${name}'`)
  const stdin = { contents: [...entries, "import './query.mjs'"].join('\n'), resolveDir: withPeers }
  // pg is CommonJS, so any ES module that bundles it needs this.
  const js = "const require = (await import('node:module')).createRequire(import.meta.url)"
  for (const [file, options] of Object.entries({ 'app.cjs': {}, 'app.mjs': { format: 'esm', banner: { js } } })) {
    await build({ stdin, bundle: true, platform: 'node', outfile: join(temp, file), ...options })
    assert.equal(await node(temp, file, postgres.url), '42 1')
  }
})

test('a CommonJS Jest suite passes under fake timers', async () => {
  const options = ['--json', '--runInBand', '--forceExit', '--no-watchman', '--config', '{ "transform": {} }']
  const results = JSON.parse(await node(withPeers, binOf('jest', TOOLS), ...options))
  assert.deepEqual([results.numPassedTests, results.numTotalTests], [5, 5])
})

test('the declarations compile, for import and for require', async () => {
  const imports = names.map((name, index) => `export * as entry${index} from '${name}'`)
  const use = [
    "import { createCache, memoryStore } from 'unstale'",
    "import { cacheManager } from 'unstale/cache-manager'",
    'const cache = createCache({ store: memoryStore() })',
    "cacheManager(cache, { ttl: '1m' })",
    '// @ts-expect-error',
    "cache.define('n', { load: (id: number) => id, ttl: '1m' }).get('text')",
  ]
  const files = ['types.mts', 'types.cts']
  for (const file of files) writeFileSync(join(withPeers, file), [...imports, ...use].join('\n'))
  await node(withPeers, binOf('typescript'), '--noEmit', '--strict', '--module', 'node16', '--types', 'node', ...files)
})

test('publint finds nothing', async () => {
  assert.match(await node(temp, binOf('publint', TOOLS), 'run', tarball, '--strict'), /All good/)
})

test('attw finds nothing', async () => {
  assert.match(
    await node(temp, binOf('@arethetypeswrong/cli', TOOLS), tarball, '--no-definitely-typed'),
    /No problems found/,
  )
})
