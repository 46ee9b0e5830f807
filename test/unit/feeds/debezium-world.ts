import { extensionOf } from '../../../src/cache/extension.ts'
import { debeziumFeed } from '../../../src/feeds/debezium/index.ts'
import { table, world } from '../../support/world.ts'
import { BY_ID, tokenEvent, updated } from './debezium-events.ts'

/** A reader, and a process for feeds, on a virtual clock. */
export function twoProcesses(collectionOptions = {}) {
  const w = world()
  const db = table({ 1: 'old', 2: 'other' })
  const [reader, feeder] = w.fleet(2, db, { dependsOn: BY_ID, maxLag: '5s', ...collectionOptions })
  // Or the reader would take its memory store for one that no feed writes to.
  void extensionOf(reader.cache).watermarks.now()
  const read = (id = 1) => w.finish(reader.rows.get(id))
  async function isCaching() {
    await read(2)
    const loads = db.calls.length
    await read(2)
    return db.calls.length === loads
  }
  return { w, db, reader, feeder, read, isCaching }
}

export function setUp(feedOptions = {}, collectionOptions = {}) {
  const stage = twoProcesses(collectionOptions)
  const feed = debeziumFeed(stage.feeder.cache, feedOptions)
  return { ...stage, feed, handle: (message) => stage.w.finish(feed.handle(message)) }
}

/** The feed has seen `first`, and its heartbeats gather in `tokens` until `beat` delivers them. */
export async function withTokens(feedOptions = {}, collectionOptions = {}, first = updated(9)) {
  const stage = twoProcesses(collectionOptions)
  const { w } = stage
  async function startFeed() {
    const tokens = []
    const heartbeat = (token) => token.startsWith('unstale:') && tokens.push(token)
    const feed = debeziumFeed(stage.feeder.cache, { heartbeat, ...feedOptions })
    const handle = (message) => w.finish(feed.handle(message))
    async function beat() {
      await w.advance(1_100)
      await w.finish(feed.handleBatch(tokens.splice(0).map((token) => tokenEvent(token))))
    }
    await handle(first)
    return { feed, tokens, handle, beat }
  }
  return { ...stage, ...(await startFeed()), startFeed }
}
