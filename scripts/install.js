// Installs the npm packages of a directory if any is missing or differs from the lock file.
// Plain JavaScript, since it runs before anything is installed.
import { spawnSync } from 'node:child_process'
import { existsSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { isDeepStrictEqual } from 'node:util'

const dir = process.argv[2] ?? '.'

function readJson(...path) {
  const file = join(dir, ...path)
  return existsSync(file) ? JSON.parse(readFileSync(file, 'utf8')) : undefined
}

function isUpToDate() {
  const manifest = readJson('package.json')
  const { '': root, ...locked } = readJson('package-lock.json')?.packages ?? {}
  return (
    ['dependencies', 'devDependencies'].every((kind) => isDeepStrictEqual(manifest[kind], root?.[kind])) &&
    Object.entries(locked).every(([path, { version, link, optional, devOptional }]) => {
      const installed = readJson(path, 'package.json')
      return installed ? link || installed.version === version : optional || devOptional
    })
  )
}

if (!isUpToDate()) {
  console.error('Installing npm packages...')
  // No package here needs its install script, and our own would build a second time.
  const command = 'npm install --include=dev --ignore-scripts --no-audit --no-fund --loglevel=error'
  // To standard error, so that a command's own output can be piped.
  const npm = spawnSync(command, { cwd: dir, shell: true, stdio: [0, 2, 2] })
  process.exit(npm.status ?? 1)
}
