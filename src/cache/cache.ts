/**
 * How a value stays fresh.
 *
 * An entry is empty, leased, filled or guarded. A miss leases it, and only the holder of a lease that still stands can
 * fill it. Invalidating removes value and lease alike, so a load that began before a write cannot be stored after it.
 * A write guards the entry from before its commit until after it, and a guarded entry is neither served nor leased.
 *
 * Tags and `clear` touch no entry. A value records the version of each tag that it depends on: its collection's
 * generation, its own tags, and the ids and tags of the entries that its loader read. It is served only while all of
 * those versions are there and the same. A short log of invalidations keeps a slow load from recording a new version
 * beside an old value.
 *
 * A near copy is served only under a short lease. Every change is announced to the holders that have registered for
 * it, and resolves when each has acknowledged it or run out of lease.
 *
 *     hit      cache/collection -> read/reader
 *     miss                                     -> leases -> loads -> loader-calls -> filler
 *     write    cache/collection -> write/writer -> open-write -> guards -> invalidator
 */
import { badOption, checkName, listOf, requiredFunction } from '../base/checks.ts'
import { UnstaleError } from '../base/errors.ts'
import type { Runtime } from '../base/runtime.ts'
import { Codec } from '../codec/index.ts'
import type { Cache, CacheOptions, Write } from '../contract/api.ts'
import type { Parts } from '../read/parts.ts'
import { Reader } from '../read/reader.ts'
import { Fence } from '../tags/fence.ts'
import { checkTag, isTag } from '../tags/names.ts'
import { Watermarks } from '../tags/watermarks.ts'
import { StoreClient } from '../transport/client.ts'
import { Invalidator } from '../write/invalidator.ts'
import { type Target, tagTargets } from '../write/target.ts'
import { Writer } from '../write/writer.ts'
import { CacheCollection } from './collection.ts'
import { type Core, type FeatureMakers, type Features, KEYS } from './core.ts'
import { extend } from './extend.ts'
import { EXTENSION } from './extension.ts'
import { INTERNALS, type Internals } from './internals.ts'
import { KeyPolicies } from './key-policy.ts'
import { type AnyCollectionOptions, cacheSettings, collectionPolicy } from './options.ts'
import { Registry } from './registry.ts'
import { Scopes } from './scopes.ts'

export function buildCache(options: CacheOptions, runtime: Runtime, makers: FeatureMakers): Cache {
  const settings = cacheSettings(options)
  const codec = new Codec(options.types)
  const client = new StoreClient(runtime, settings)
  const watermarks = new Watermarks(client)
  const near = makers.near(client, watermarks, settings.prefix)
  const parts: Parts = {
    prefix: settings.prefix,
    runtime,
    client,
    codec,
    fence: new Fence(client),
    watermarks,
    owner: undefined,
    suitsScope: (context, scope) => scopes?.suits(context, scope) === true,
    refresh: (request, token) => features.refresh(request, token),
    rescue: (request, error) => features.rescue(request, error),
    tracer: undefined,
  }
  const scopes: Scopes | undefined = settings.scope && new Scopes(parts, settings.scope)
  const reader = new Reader(parts)
  const invalidator = new Invalidator(client, near)
  const writer = new Writer(invalidator, settings.whenDown)
  const core: Core = {
    settings,
    runtime,
    parts,
    reader,
    writer,
    near,
    scopes,
    states: new Map(),
    beforeClose: new Set(),
    isClosed: false,
    stats: () => registry.stats(),
    recompose: () => registry.recompose(),
    health: () => ({
      breaker: client.isUp ? 'closed' : 'open',
      pendingInvalidations: invalidator.retries.size,
      lostGuards: invalidator.lostGuards,
      holdsNearLease: near.holdsLease,
      feedLagMs: registry.feedLagMs(),
    }),
  }
  const features: Features = makers.others(core)
  const registry: Registry = new Registry(core, features)
  const keyPolicies = new KeyPolicies(settings)
  const keys = registry.define(KEYS, keyPolicies.forFinding, [])
  const internals: Internals = Object.assign(core, { registry, keys, features })

  /** A collection that opts out of scopes carries its tags unscoped. */
  const tagsInScope = (tags: Iterable<string>): Target[] => {
    const list = listOf(tags, 'Tags', 'BAD_TAG')
    return [...tagTargets(list, undefined), ...(scopes ? tagTargets(list, scopes.current()) : [])]
  }

  const handleOf = (guard: (targets: Target[]) => Promise<void>): Write => ({
    async guard(collection, id) {
      if (!(collection instanceof CacheCollection) || !collection.belongsTo(core))
        throw badOption('The collection of guard', 'one that this cache defined', collection)
      await guard(collection.targets(id))
    },
    guardTags: async (tags) => guard(tagsInScope(tags)),
  })

  const define = (name: string, given: AnyCollectionOptions): CacheCollection => {
    const policy = collectionPolicy(checkName(name, 'The name of a collection'), given, settings)
    const feeds = policy.rules.map((rule) => ({
      watermark: JSON.stringify([name, rule.name]),
      maxLagMs: policy.maxLagMs,
    }))
    return registry.define(name, policy, feeds)
  }

  const cache: Cache = {
    define: define as Cache['define'],
    async write(commit) {
      requiredFunction(commit, 'The callback of write')
      return writer.write([], (guard) => commit(handleOf(guard)))
    },
    async invalidateTags(tags) {
      const list = listOf(tags, 'Tags', 'BAD_TAG')
      // The writes have committed, so one bad tag must not leave the others stale.
      await writer.invalidateAll(tagsInScope(list.filter(isTag)))
      for (const tag of list) checkTag(tag)
    },
    getOrLoad: (key, load, keyOptions = {} as never) => extension.keys.get(key, load, keyOptions),
    invalidateKey: (key) => keys.invalidate(key),
    async withScope(scope, task) {
      if (!scopes) throw new UnstaleError('BAD_SCOPE', 'This cache has no scopes.', 'Pass scope to createCache.')
      return scopes.within(scope, requiredFunction(task, 'The callback of withScope'))
    },
    setMode: (mode) => registry.setModeOfAll(mode),
    onInvalidate(listener) {
      invalidator.listeners.add(requiredFunction(listener, 'The listener of onInvalidate'))
      return () => void invalidator.listeners.delete(listener)
    },
    stats: core.stats,
    health: core.health,
    async close() {
      core.isClosed = true
      registry.close()
      try {
        if (core.beforeClose.size > 0) await Promise.allSettled([...core.beforeClose].map((step) => step()))
        await Promise.all([reader.filler.drain(), writer.drain()])
      } finally {
        await near.close()
        client.session.close()
      }
    },
  }
  const extension = extend(cache, internals, keyPolicies)
  parts.owner = extension
  return Object.defineProperties(cache, {
    [INTERNALS]: { value: internals },
    [EXTENSION]: { value: extension },
  })
}
