import { once } from 'node:events'
import { connect, createServer } from 'node:net'
import { createClient } from 'redis'
import { started } from '../../support/app.ts'
import { freePort, HOST } from '../../support/ports.ts'
import { startRedis } from '../../support/redis.ts'
import { until } from '../../support/wait.ts'

/** The words of the first whole command in `text`, and its length. */
function firstCommand(text) {
  const head = /^\*(\d+)\r\n/.exec(text)
  if (!head) return undefined
  const words = []
  let at = head[0].length
  while (words.length < Number(head[1])) {
    const from = text.indexOf('\r\n', at) + 2
    const to = from + Number(text.slice(at + 1, from - 2))
    if (from === 1 || to + 2 > text.length) return undefined
    words.push(text.slice(from, to))
    at = to + 2
  }
  return { words, length: at }
}

const bulk = (word) => (word === null ? '$-1\r\n' : `$${word.length}\r\n${word}\r\n`)
const encode = (words) => `*${words.length}\r\n${words.map(bulk).join('')}`

/** Makes the real server answer with this error, in its turn. */
export const refusal = (message) => ['eval', 'return redis.error_reply(ARGV[1])', '0', message]

/**
 * Puts a hosted service's rules in front of a real server. `rewrite` gets each command's words, as Latin-1 with the
 * name in lower case, and returns those to send. `rewriteReplies` gets what the server sends, as it comes.
 */
export async function startService(t, server, rewrite, rewriteReplies = (text) => text) {
  const sockets = []
  const listener = createServer({ noDelay: true }, (client) => {
    const upstream = connect({ host: HOST, port: server.port, noDelay: true })
    let unread = ''
    let queue = Promise.resolve()
    client.on('data', (chunk) => {
      unread += chunk.toString('latin1')
      for (let next = firstCommand(unread); next; next = firstCommand(unread)) {
        const [name, ...args] = next.words
        unread = unread.slice(next.length)
        queue = queue.then(async () => upstream.write(encode(await rewrite([name.toLowerCase(), ...args])), 'latin1'))
        queue.catch(() => client.destroy())
      }
    })
    upstream.on('data', (chunk) => client.write(rewriteReplies(chunk.toString('latin1')), 'latin1'))
    for (const socket of [client, upstream]) {
      sockets.push(socket)
      socket.on('error', () => {}).on('close', () => [client.destroy(), upstream.destroy()])
    }
  })
  const port = await freePort()
  await once(listener.listen(port, HOST), 'listening')
  t.after(() => {
    for (const socket of sockets) socket.destroy()
    listener.close()
  })
  return { ports: [port], url: `redis://${HOST}:${port}` }
}

/** A rule that has `replica` answer every plain `MGET`. The primary only echoes its values, to keep replies in order. */
export async function readsFrom(t, replica) {
  const client = await createClient({ url: replica.url })
    .on('error', () => {})
    .connect()
  t.after(() => client.destroy())
  const echo = "local list = {} for i, value in ipairs(ARGV) do list[i] = value ~= '' and value end return list"
  return async (words) => {
    if (words[0] !== 'mget') return words
    const values = await client.sendCommand(words, { typeMapping: { 36: Buffer } })
    return ['eval', echo, '0', ...values.map((value) => value?.toString('latin1') ?? '')]
  }
}

/** One address with slots behind it, whose plain publish and subscribe are the sharded ones. */
export async function startShardedPubSub(t) {
  const config = `cluster-enabled yes\ncluster-port ${await freePort()}\nrename-command PUBLISH ""\nrename-command SPUBLISH PUBLISH`
  const server = await started(t, startRedis({ config }))
  await server.command('CLUSTER', 'ADDSLOTSRANGE', 0, 16_383)
  await until(async () => String(await server.command('CLUSTER', 'INFO')).includes('cluster_state:ok'))
  const toSharded = (words) => (/^(un)?subscribe$/.test(words[0]) ? words.with(0, `s${words[0]}`) : words)
  const toPlain = (text) => text.replace(/\$\d+\r\ns(message|subscribe|unsubscribe)\r\n/g, (_, kind) => bulk(kind))
  return startService(t, server, toSharded, toPlain)
}
