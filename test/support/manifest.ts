import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'

export const ROOT = fileURLToPath(new URL('../..', import.meta.url))

export const manifest = JSON.parse(readFileSync(join(ROOT, 'package.json'), 'utf8'))

/** From the `exports` map: `{ name: 'unstale/redis', source: '<root>/src/stores/redis/index.ts' }`. */
export const entryPoints = Object.entries<{ import?: string }>(manifest.exports).flatMap(([subpath, target]) =>
  target.import
    ? [{ name: manifest.name + subpath.slice(1), source: join(ROOT, target.import.replace(/dist(.+)js$/, 'src$1ts')) }]
    : [],
)

/** A program of a package that is installed in `dir`. */
export function binOf(name: string, dir = '.'): string {
  const home = join(ROOT, dir, 'node_modules', name)
  const { bin } = JSON.parse(readFileSync(join(home, 'package.json'), 'utf8'))
  return join(home, typeof bin === 'string' ? bin : Object.values<string>(bin)[0])
}
