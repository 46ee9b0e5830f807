import { createHash } from 'node:crypto'

/**
 * A script is one job. What several need is a text of Lua functions, which share nothing but the prelude below.
 *
 * Two rules hold for every call of a script. It names at least one key, since ElastiCache Serverless refuses others.
 * And a cached value travels in a Buffer argument, after the keys and in any order: Buffers are kept out of the
 * clients' traces and errors, and strings are not.
 */
export interface Script {
  readonly source: string
  readonly sha: string
  /** What to run instead on a server that refuses this one for lack of memory. */
  readonly whenFull?: Script
  /** What to run instead on a server that cannot read the `#!lua` line, such as Dragonfly. */
  readonly withoutFlags?: Script
}

/** Every script gets its node's stamp first, and reads the clock once. */
const PRELUDE = `
local stamp = ARGV[1]
local clock = redis.call('TIME')
local micros = clock[1] * 1000000 + clock[2]
local now = micros / 1000
`

/** Just this text, with no flags and no prelude. */
export function plainScript(source: string): Script {
  return { source, sha: createHash('sha1').update(source).digest('hex') }
}

function compile(flags: string, body: string): Script {
  return { ...plainScript(`#!lua${flags}${PRELUDE}${body}`), withoutFlags: plainScript(`${PRELUDE}${body}`) }
}

/** Runs on a full server too, as whatever keeps values fresh must. */
export function vitalScript(body: string): Script {
  return compile(' flags=allow-oom', body)
}

/** For what takes up memory. On a full server it runs with `full` set, and must then add nothing. */
export function growingScript(body: string): Script {
  return { ...compile('', `local full = false\n${body}`), whenFull: vitalScript(`local full = true\n${body}`) }
}
