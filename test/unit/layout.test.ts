import assert from 'node:assert/strict'
import { readdirSync, readFileSync } from 'node:fs'
import { dirname, join, relative, sep } from 'node:path'
import { test } from 'node:test'

const filesIn = (folder, ending) =>
  readdirSync(folder, { recursive: true, encoding: 'utf8' })
    .filter((path) => path.endsWith(ending))
    .map((path) => ({ path: join(folder, path), text: readFileSync(join(folder, path), 'utf8') }))

const folderOf = (path) => (relative('src', path).includes(sep) ? relative('src', path).split(sep)[0] : 'root')

const sources = filesIn('src', '.ts').map(({ path, text }) => {
  const names = [...text.matchAll(/(?:^(?:import|export|}).* from |import\()'([^']+)'/gm)].map(([, name]) => name)
  const own = names.filter((name) => name.startsWith('.')).map((name) => join(dirname(path), name))
  return { path, text, own, folder: folderOf(path), packages: names.filter((name) => !name.startsWith('.')) }
})

/** Each folder may import from those before it. */
const LAYERS = ['base', 'codec', 'contract', 'transport', 'tags', 'read', 'write', 'cache', 'features']
const OPEN_TO_ALL = ['base', 'codec', 'contract']
/** These see nothing of a cache but its extension API. */
const EXTENSIONS = ['feeds', 'sql', 'write-behind', 'integrations', 'testing']
const MAY_IMPORT = {
  ...Object.fromEntries(LAYERS.map((folder, index) => [folder, LAYERS.slice(0, index)])),
  ...Object.fromEntries(EXTENSIONS.map((folder) => [folder, OPEN_TO_ALL])),
  feeds: [...OPEN_TO_ALL, 'stores'],
  features: [...LAYERS, 'local'],
  local: ['base'],
  sql: [...OPEN_TO_ALL, 'local', 'feeds'],
  stores: OPEN_TO_ALL,
  observe: LAYERS,
  root: [...LAYERS, 'stores'],
  check: [...LAYERS, ...EXTENSIONS, 'local', 'stores', 'root'],
  register: [...LAYERS, 'sql', 'stores', 'root'],
  cli: [...LAYERS, ...EXTENSIONS, 'stores', 'root', 'check'],
}
const EXTENSION_API = join('src', 'cache', 'extension.ts')

test('each folder imports only what the map of the code allows', () => {
  assert.deepEqual(new Set(sources.map(({ folder }) => folder)), new Set(Object.keys(MAY_IMPORT)))
  const forbidden = sources.flatMap(({ path, folder, own }) =>
    own
      .filter((other) => ![folder, ...MAY_IMPORT[folder]].includes(folderOf(other)))
      .filter((other) => !(EXTENSIONS.includes(folder) && other === EXTENSION_API))
      .map((other) => `${path}: ${other}`),
  )
  assert.deepEqual(forbidden, [])
})

test('no file is part of an import circle, types included', () => {
  const importsOf = new Map(sources.map(({ path, own }) => [path, own]))
  const cleared = new Set()
  const circles = []
  const visit = (path, trail) => {
    if (trail.includes(path)) circles.push([...trail.slice(trail.indexOf(path)), path].join(' -> '))
    else if (!cleared.has(path)) {
      for (const other of importsOf.get(path) ?? []) visit(other, [...trail, path])
      cleared.add(path)
    }
  }
  for (const { path } of sources) visit(path, [])
  assert.deepEqual(circles, [])
})

test('the protocol has no I/O, clock or randomness of its own', () => {
  const protocol = sources.filter(({ folder }) => LAYERS.includes(folder) && folder !== 'base')
  const packages = new Set(protocol.flatMap((source) => source.packages))
  assert.deepEqual([...packages].sort(), ['denque', 'lru-cache', 'msgpackr', 'node:crypto', 'node:util'])
  const ambient =
    /\b(set(Timeout|Interval|Immediate)|Date\.now|performance\.|process\.\w|Math\.random|random(Bytes|UUID))/
  assert.deepEqual(
    protocol.filter(({ text }) => ambient.test(text)).map(({ path }) => path),
    [],
  )
})

test('every source file is an entry point or is imported', () => {
  const { exports, bin } = JSON.parse(readFileSync('package.json', 'utf8'))
  const entries = [...JSON.stringify([exports, bin]).matchAll(/dist\/(?:cjs\/)?([\w/-]+)\.js/g)].map(
    ([, name]) => `src/${name}.ts`,
  )
  const used = new Set([...entries, ...sources.flatMap(({ own }) => own)])
  assert.deepEqual(
    sources.map(({ path }) => path).filter((path) => !used.has(path)),
    [],
  )
})

test('every test is in a tier, and uses nothing of a later one', () => {
  const tests = filesIn('test/unit', '.ts').concat(filesIn('test/servers', '.ts'))
  const forbidden = {
    unit: /from '(node:(net|tls|https?)|.*\/(servers|packages)\/.*|.*\/support\/(redis|postgres|topologies|proxy|daemon|node22)\.ts)'/,
    servers: /from '.*\/(packages\/.*|support\/node22\.ts)'/,
  }
  assert.deepEqual(
    tests.filter(({ path, text }) => forbidden[path.split(sep)[1]].test(text)).map(({ path }) => path),
    [],
  )
  const others = readdirSync('test').filter((name) => !['unit', 'servers', 'packages'].includes(name))
  const strays = others
    .flatMap((name) => (name.includes('.') ? name : readdirSync(join('test', name), { recursive: true })))
    .filter((path) => path.endsWith('.test.ts') && !path.includes('node_modules'))
  assert.deepEqual(strays, [])
})
