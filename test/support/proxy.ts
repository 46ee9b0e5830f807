import { once } from 'node:events'
import { connect, createServer } from 'node:net'
import { freePort, HOST } from './ports.ts'

function spoil(links, damage) {
  for (const link of links) Object.assign(link, damage)
  return () => {
    for (const link of links) link.end()
  }
}

/** A loopback TCP proxy that can cut, delay or swallow its connections, or move them to another server. */
export async function startProxy(upstreamPort: number) {
  const links = new Set()
  let delayMs = 0

  function accept(client) {
    const link = { client, server: undefined, dead: false, sent: '', dropsReplies: false, queue: Promise.resolve() }
    const forward = (chunk, to) => {
      if (link.dead) return
      const due = performance.now() + delayMs
      link.queue = link.queue.then(async () => {
        if (due > performance.now()) await new Promise((resolve) => setTimeout(resolve, due - performance.now()))
        to().write(chunk)
      })
    }
    link.end = () => {
      links.delete(link)
      client.destroy()
      link.server.destroy()
    }
    link.dial = () => {
      const previous = link.server
      const server = connect({ host: HOST, port: upstreamPort, noDelay: true })
      link.server = server
      server.on('data', (chunk) => link.dropsReplies || forward(chunk, () => client))
      server.on('error', () => {}).on('close', () => link.server === server && !link.dead && link.end())
      if (!previous) return
      // What was already asked is answered first, or the client would match every later reply with the wrong command.
      server.pause()
      previous.on('close', () => server.resume()).end()
    }
    client.on('data', (chunk) => {
      if (link.sent.length < 2_000) link.sent += chunk.toString('latin1').toLowerCase()
      forward(chunk, () => link.server)
    })
    client.on('error', () => {}).on('close', link.end)
    link.dial()
    links.add(link)
  }

  const port = await freePort()
  const listener = createServer({ noDelay: true }, accept).listen(port, HOST)
  await once(listener, 'listening')
  /** `which` is 'subscribers', a test of the first bytes that a connection sent, or nothing for all. */
  const select = (which = (_sent) => true) =>
    [...links].filter(({ sent }) => (which === 'subscribers' ? sent.includes('\r\nsubscribe\r\n') : which(sent)))

  return {
    port,
    url: `redis://${HOST}:${port}`,
    connections: (which?) => select(which).length,
    cut(which?) {
      for (const link of select(which)) link.end()
    },
    /** The present connections stay open and carry nothing more. New ones work. Returns a way to cut the dead ones. */
    blackHole: (which?) => spoil(select(which), { dead: true }),
    dropReplies: (which?) => spoil(select(which), { dropsReplies: true }),
    delay(ms) {
      delayMs = ms
    },
    /** As a change in DNS: the present connections stay where they are. */
    redirectNew(otherPort) {
      upstreamPort = otherPort
    },
    /** Clients keep their connections, and see nothing of it. */
    switchTo(otherPort) {
      upstreamPort = otherPort
      for (const link of links) link.dial()
    },
    async stop() {
      for (const link of links) link.end()
      await new Promise((resolve) => listener.close(resolve))
    },
  }
}
