import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { join } from 'node:path'
import { createCache } from '../../../src/index.ts'
import { redisStore } from '../../../src/stores/redis/index.ts'
import { connect } from '../../support/clients.ts'

const ROOT = join(import.meta.dirname, '../../..')

/** Runs the command with its output piped. `preload` is JavaScript that runs first. */
export function unstale(args, { env = {}, preload = '', main = 'src/cli/main.ts' } = {}) {
  const imports = ['--import', 'tsx', '--import', `data:text/javascript,${encodeURIComponent(preload)}`]
  const child = spawn(process.execPath, [...imports, join(ROOT, main), ...args], {
    env: { PATH: process.env.PATH, ...env },
  })
  const output = { stdout: '', stderr: '' }
  for (const name of ['stdout', 'stderr']) child[name].setEncoding('utf8').on('data', (text) => (output[name] += text))
  return { child, output, done: once(child, 'close').then(([code]) => ({ code, ...output })) }
}

/** One process of an application. */
export async function application(t, { address }, options, clientOptions = {}) {
  const { client, close } = await connect('ioredis 6', address, clientOptions)
  const cache = createCache({ store: redisStore(client), storeTimeout: '20s', onError() {}, ...options })
  t.after(() => cache.close().finally(close))
  return cache
}

/** Any control character but a newline, or one that turns text around. */
export const OBEYED = /[^\P{Cc}\n]|\p{Bidi_Control}/u
export const HOSTILE = '\x1b[2J\x9b\r\u202e'
