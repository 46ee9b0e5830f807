import type pg from 'pg'
import { checkName, checkNames } from '../../base/checks.ts'
import { UnstaleError } from '../../base/errors.ts'
import { type Extension, extensionOf } from '../../cache/extension.ts'
import type { Cache } from '../../contract/api.ts'
import { pollUntil } from '../pipeline.ts'
import { Watches } from '../rules.ts'
import type { PostgresFeed, PostgresFeedOptions } from './api.ts'
import { clientSettings, digest, refusePooler, slotName, tryLock, withControl } from './connection.ts'
import { Feed } from './feed.ts'
import { dropSlot, endReader } from './publication.ts'
import { dropSafeguard } from './safeguard.ts'
import { setupError, survey } from './survey.ts'

export type {
  FeedStatus,
  PostgresFeed,
  PostgresFeedOptions,
  ReplicaOptions,
  ReplicaReader,
  ReplicaStats,
} from './api.ts'
export { replicaReader } from './replicas.ts'

const RELEASE_MS = 2_000
/** A module that is reloaded calls `watchPostgres` again, and must not pile up connections. */
const feeds = new WeakMap<Extension, Map<string, Feed>>()

/**
 * Invalidates what the cache's `dependsOn` rules name, whoever writes. Every process may call it; one is active.
 *
 * Each process holds one connection, and the active one a second, which keep the process alive until `close`. The call
 * waits up to ten seconds for the feed to catch up. Creating a slot waits for every open transaction on the server, and
 * collections read their loaders meanwhile. A slot that was dropped, advanced or lost clears its collections.
 *
 * The active feed applies the rules of its own process, so during a deploy a collection with a new rule reads its
 * loader until a process that declares the rule becomes active.
 *
 * Tables must be logged. A rule may name no generated column, except a stored one from PostgreSQL 18 on, since the
 * others are not sent. `synchronous_standby_names` may have no `*`, or the feed could become the standby that commits
 * wait for. Only a superuser can restore the feed's event trigger from a dump, and a copy does not need it.
 * @example const feed = await watchPostgres(cache, { connection: databaseUrl })
 */
export async function watchPostgres(cache: Cache, options: PostgresFeedOptions): Promise<PostgresFeed> {
  const extension = extensionOf(cache)
  const settings = checkOptions(options, 'watchPostgres')
  const watches = new Watches(extension, options.tables)
  await refusePooler(settings)
  const slot = await withControl(settings, async (client) => {
    const name = await slotOf(client, extension, options)
    const { problems, findings } = await survey(client, name, watches.current())
    const all = [...problems, ...findings.flatMap((finding) => finding.problems)]
    if (all.length > 0) throw setupError(all)
    return name
  })
  const ofCache = feeds.get(extension) ?? new Map<string, Feed>()
  const name = digest([slot, settings.connectionString, settings.host, settings.port, settings.user, watches.tables])
  const running = ofCache.get(name)
  const feed = running?.isClosed === false ? running : new Feed(extension, watches, settings, slot)
  feeds.set(extension, ofCache.set(name, feed))
  await (feed === running ? feed.caughtUp() : feed.started())
  return feed
}

/**
 * Drops the slot, the publication and its event trigger, so that the server stops keeping log for a feed that is gone for good.
 * @example await dropPostgresFeed(cache, { connection: databaseUrl })
 */
export async function dropPostgresFeed(cache: Cache, options: PostgresFeedOptions): Promise<{ slot: string }> {
  const extension = extensionOf(cache)
  const settings = checkOptions(options, 'dropPostgresFeed')
  await refusePooler(settings)
  return withControl(settings, async (client) => {
    const slot = await slotOf(client, extension, options)
    const isFree = async (): Promise<boolean> => (await tryLock(client, slot)) && !(await endReader(client, slot))
    if (!(await pollUntil(extension, isFree, RELEASE_MS))) {
      throw new UnstaleError('FEED_SETUP', `A feed is still reading slot ${slot}.`, 'Close it in every process first.')
    }
    await dropSlot(client, slot)
    await client.query(`DROP PUBLICATION IF EXISTS ${slot}`)
    await dropSafeguard(client, slot)
    return { slot }
  })
}

function checkOptions(options: PostgresFeedOptions, what: string): pg.ClientConfig {
  checkNames(options, ['connection', 'name', 'tables'], what)
  if (options.name !== undefined) checkName(options.name, `name of ${what}`)
  return clientSettings(options.connection)
}

async function slotOf(client: pg.Client, extension: Extension, { name }: PostgresFeedOptions): Promise<string> {
  const [{ database }] = (await client.query('SELECT current_database() AS database')).rows
  return slotName(database, extension.prefix, name)
}
