import { execFile } from 'node:child_process'
import { cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { Daemon } from '../../support/daemon.ts'
import { binOf, ROOT } from '../../support/manifest.ts'
import { freePort, HOST } from '../../support/ports.ts'
import { recipeFiles } from '../docs/recipes.ts'

/**
 * The application in `home`/app, with the files of the documented recipe and the built package.
 * `home` has Next.js installed.
 */
export function createProject({ home = 'test/packages/next', config = {}, env = {} }) {
  const next = binOf('next', home)
  const dir = mkdtempSync(join(ROOT, home, '.scratch-'))
  const write = (name, text) => writeFileSync(join(dir, name), text)
  cpSync(join(ROOT, home, 'app'), dir, { recursive: true })
  for (const name of ['dist', 'package.json'])
    cpSync(join(ROOT, name), join(dir, 'node_modules/unstale', name), { recursive: true })

  const { 'next.config.mjs': recipeConfig, ...recipe } = recipeFiles('docs/frameworks.md')
  for (const [name, text] of Object.entries(recipe)) {
    // A loaded machine must not look like a Redis that is down.
    if (name.endsWith('.mjs')) write(name, text.replace('createCache({', '$& storeTimeout: process.env.STORE_TIMEOUT,'))
  }
  const settings = {
    ...config,
    turbopack: { root: ROOT },
    experimental: { cpus: 1, turbopackFileSystemCacheForBuild: false, ...config.experimental },
  }
  write('next.config.mjs', recipeConfig.replace(/}\s*$/, `...${JSON.stringify(settings)} }`))
  write('package.json', '{ "private": true }')

  const { NODE_OPTIONS, NODE_TEST_CONTEXT, NODE_ENV, ...inherited } = process.env
  const envWith = (more) => ({ ...inherited, NEXT_TELEMETRY_DISABLED: '1', STORE_TIMEOUT: '20s', ...env, ...more })
  const daemons = []

  async function start(more = {}, command = 'start') {
    const port = await freePort()
    const url = `http://${HOST}:${port}`
    const logs = join(dir, `logs-${port}`)
    mkdirSync(logs)
    const daemon = new Daemon({
      program: '/bin/sh',
      args: ['-c', 'cd .. && exec "$@"', 'sh', process.execPath, next, command, '-p', `${port}`, '-H', HOST],
      dir: logs,
      ownsDir: false,
      killSignal: 'QUIT',
      probe: async () => (await fetch(`${url}/_next/static/none`)).text(),
      spawn: { env: envWith(more) },
    })
    daemons.push({ daemon, command })
    await daemon.start()

    async function ask(path, init?) {
      const response = await fetch(url + path, init)
      const text = await response.text()
      return {
        status: response.status,
        cache: response.headers.get('x-nextjs-cache'),
        value: /value=(.*?);/.exec(text)?.[1],
        text,
        headers: response.headers,
      }
    }

    /** Calls `revalidateTag`, `updateTag` or `revalidatePath` in a Server Action. */
    async function act(...call) {
      const manifest = JSON.parse(readFileSync(join(dir, '.next/server/server-reference-manifest.json'), 'utf8'))
      const [id] = Object.entries(manifest.node).find(([, { exportedName }]) => exportedName === 'revalidate')
      const { status } = await ask('/', { method: 'POST', headers: { 'next-action': id }, body: JSON.stringify(call) })
      if (status !== 200) throw new Error(`The action failed:\n${daemon.log()}`)
    }

    return {
      url,
      ask,
      act,
      value: async (path) => (await ask(path)).value,
      log: () => daemon.log(),
      stop: () => daemon.end('SIGTERM'),
    }
  }

  return {
    dir,
    write,
    start,
    async build(more = {}) {
      const options = { cwd: dir, env: envWith(more), timeout: 500_000 }
      const { stdout, stderr } = await promisify(execFile)(process.execPath, [next, 'build'], options)
      return stdout + stderr
    },
    async remove() {
      for (const { daemon, command } of daemons) {
        // `next dev` ends the server that it forked only if it is asked nicely.
        await daemon.end(command === 'dev' ? 'SIGTERM' : 'SIGKILL')
        await daemon.dispose()
      }
      rmSync(dir, { recursive: true })
    },
  }
}
