// Installs the named programs (default: all that the tests need), or fails with the command that would.
import { spawnSync } from 'node:child_process'
import { findProgram, PROGRAMS, type Program } from '../test/support/programs.ts'

interface Manager {
  name: string
  needsRoot: boolean
  packages: Record<Program, string>
  commands(packages: string): string[]
}

const MANAGERS: Manager[] = [
  {
    name: 'apt-get',
    needsRoot: true,
    packages: {
      redis: 'redis-server',
      postgres: 'postgresql',
      chromium: 'chromium',
      pgbouncer: 'pgbouncer',
      promtool: 'prometheus',
    },
    commands: (packages) => ['apt-get update', `apt-get install -y --no-install-recommends ${packages}`],
  },
  {
    name: 'dnf',
    needsRoot: true,
    packages: {
      redis: 'redis',
      postgres: 'postgresql-server',
      chromium: 'chromium',
      pgbouncer: 'pgbouncer',
      promtool: 'golang-github-prometheus',
    },
    commands: (packages) => [`dnf install -y ${packages}`],
  },
  {
    name: 'brew',
    needsRoot: false,
    packages: {
      redis: 'redis',
      postgres: 'postgresql@17',
      chromium: 'google-chrome',
      pgbouncer: 'pgbouncer',
      promtool: 'prometheus',
    },
    commands: (packages) => [`brew install ${packages}`],
  },
]

const wanted = (process.argv.length > 2 ? process.argv.slice(2) : Object.keys(PROGRAMS)) as Program[]
const missing = () => wanted.filter((program) => !findProgram(program))
const titles = (programs: Program[]) => programs.map((program) => PROGRAMS[program].title).join(', ')
const succeeds = (command: string) => spawnSync(command, { shell: true, stdio: 'ignore' }).status === 0

function fail(programs: Program[], remedy: string): never {
  console.error(`Missing: ${titles(programs)}. ${remedy}`)
  process.exit(1)
}

function install(programs: Program[]): void {
  const manager = MANAGERS.find(({ name }) => succeeds(`command -v ${name}`))
  if (!manager) fail(programs, "Install with your system's package manager, and run this again.")

  const sudo = manager.needsRoot && process.getuid?.() !== 0 ? 'sudo ' : ''
  const command = manager
    .commands(programs.map((program) => manager.packages[program]).join(' '))
    .map((step) => sudo + step)
    .join(' && ')
  const remedy = `To install, run:\n\n  ${command}\n`
  if (sudo && !succeeds('sudo -n true')) fail(programs, remedy)

  console.error(`Installing ${titles(programs)}: ${command}`)
  const env = { ...process.env, DEBIAN_FRONTEND: 'noninteractive' }
  if (spawnSync(command, { shell: true, env, stdio: ['ignore', 2, 2] }).status !== 0) fail(programs, remedy)

  const left = missing()
  if (left.length > 0) fail(left, `What ${manager.name} installed is too old. Put a newer build on the PATH.`)
}

const absent = missing()
if (absent.length > 0) install(absent)
