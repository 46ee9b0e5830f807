/**
 * `node --import unstale/register app.js` puts the query cache under each driver that the process loads.
 *
 * The drivers share one cache, and their exports gain `stats`, `uncached` and `report`. The pools of an explicit `cachedPg`
 * keep their own. An imported postgres.js is found if it is installed for the main file, the working directory or unstale.
 *
 * Only the CommonJS build is used, since a driver is wrapped while `require` waits. The cache is loaded with the first
 * driver, so a process that has none pays almost nothing.
 */
import { readFileSync } from 'node:fs'
import Module from 'node:module'
import { dirname, join, sep } from 'node:path'
import { pathToFileURL } from 'node:url'
import { isMainThread, parentPort } from 'node:worker_threads'
import { findPackage } from '../base/installed.ts'
import { attempt, say } from './lines.ts'
import { ORIGINS } from './origins.ts'
import { resolve, WRAP_POSTGRES } from './postgres-hooks.ts'

type Drivers = typeof import('./drivers.ts')

const PG_CLIENT = join(sep, 'lib', 'client.js')
const POSTGRES_INDEX = join(sep, 'src', 'index.js')

const drivers = (): Drivers => require('./drivers.js')
const cachePostgres = (postgres: object): object => attempt(() => drivers().cachePostgres(postgres)) ?? postgres

/** What to do once a file has been loaded, for the copies of pg that have been found. */
const steps = new Map<string, (module: Module) => void>()

/** By its manifest, since a package may be installed under any name. */
function versionIn(folder: string, name: string): string | undefined {
  try {
    const manifest = JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8'))
    return manifest.name === name ? String(manifest.version) : undefined
  } catch {
    return undefined
  }
}

function notePg(module: Module): void {
  const lib = dirname(module.filename)
  const version = versionIn(dirname(lib), 'pg')
  const finish = version && attempt(() => drivers().cachePg(module, version))
  if (!finish) return
  steps.set(join(lib, 'index.js'), (index) => attempt(() => finish(index.exports)))
  steps.set(join(lib, 'native', 'client.js'), () =>
    say('Queries through pg-native are not cached. Use the JavaScript client of pg to cache them.'),
  )
}

/** Version 3 has a CommonJS build in a folder of its own. `require` gets the ES module of version 4. */
function notePostgres(module: Module): void {
  const { exports, filename } = module
  if (!versionIn(filename.slice(0, -POSTGRES_INDEX.length).replace(/[\\/]cjs$/, ''), 'postgres')) return
  module.exports =
    typeof exports === 'function'
      ? cachePostgres(exports)
      : { ...exports, __esModule: true, default: cachePostgres(exports.default) }
}

function noteLoaded(module: Module): void {
  const { filename } = module
  if (filename.endsWith(PG_CLIENT)) notePg(module)
  else if (filename.endsWith(POSTGRES_INDEX)) notePostgres(module)
  else steps.get(filename)?.(module)
}

/** Hooks of `require`, as tracers have, do not see the CommonJS that an ES module imports. `load` sees both. */
function watchCommonJs(): void {
  const prototype = Module.prototype as Module & { load(...args: unknown[]): unknown }
  const { load } = prototype
  prototype.load = function (...args) {
    const result = load.apply(this, args)
    noteLoaded(this)
    return result
  }
  // An earlier preload may have required a driver. A file is listed before those that it requires.
  for (const module of Object.values(require.cache).reverse()) if (module?.loaded && module.filename) noteLoaded(module)
}

/** Before Node 22.15 these hooks take a thread and slow every import, so a program without postgres.js is spared them. */
function watchImports(): void {
  if (!findPackage(['postgres'], ORIGINS)) return
  const { registerHooks } = Module as { registerHooks?(hooks: object): unknown }
  if (registerHooks) registerHooks({ resolve })
  else Module.register(pathToFileURL(require.resolve('./postgres-hooks.js')))
}

// The thread that runs such hooks gets `--require` too.
const runsHooks = !isMainThread && !parentPort

if (!runsHooks && !(Symbol.for(WRAP_POSTGRES) in globalThis)) {
  Object.defineProperty(globalThis, Symbol.for(WRAP_POSTGRES), { value: cachePostgres })
  watchCommonJs()
  attempt(watchImports)
}
