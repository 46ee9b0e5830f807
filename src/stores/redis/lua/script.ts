import { createHash } from 'node:crypto'

export interface Script {
  readonly source: string
  readonly sha: string
  /** What to run instead on a server that refuses this one for lack of memory. */
  readonly whenFull?: Script
}

/** Every script gets its node's stamp first, and reads the clock once. */
const PRELUDE = `
local stamp = ARGV[1]
local clock = redis.call('TIME')
local micros = clock[1] * 1000000 + clock[2]
local now = micros / 1000
`

function compile(header: string, body: string): Script {
  const source = `${header}${PRELUDE}${body}`
  return { source, sha: createHash('sha1').update(source).digest('hex') }
}

/** Runs on a full server too, as whatever keeps values fresh must. */
export function vitalScript(body: string): Script {
  return compile('#!lua flags=allow-oom', body)
}

/** For what takes up memory. On a full server it runs with `full` set, and must then add nothing. */
export function growingScript(body: string): Script {
  return { ...compile('#!lua\nlocal full = false', body), whenFull: vitalScript(`local full = true\n${body}`) }
}
