import { existsSync } from 'node:fs'
import { fileURLToPath } from 'node:url'

/** The path of Node 22.17 or later: this one, or else the one that `npm test` installs in `test/packages/tools`. */
export function node22(): string {
  if (process.versions.node.localeCompare('22.17', 'en', { numeric: true }) >= 0) return process.execPath
  const name = `node-${process.platform === 'darwin' ? 'bin-' : ''}${process.platform}-${process.arch}`
  const path = fileURLToPath(new URL(`../packages/tools/node_modules/${name}/bin/node`, import.meta.url))
  if (!existsSync(path)) throw new Error('This test needs Node 22. Run "node scripts/install.js test/packages/tools".')
  return path
}
