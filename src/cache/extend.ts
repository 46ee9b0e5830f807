/** The extension API, on a cache's insides. */
import { UnstaleError } from '../base/errors.ts'
import { idText } from '../base/ids.ts'
import { scoped } from '../base/scope.ts'
import type { Cache, KeyOptions } from '../contract/api.ts'
import { requirePart } from '../contract/parts.ts'
import { valueOfCopy } from '../read/near-copies.ts'
import type { Policy } from '../read/policy.ts'
import { replaceValue } from '../read/replace.ts'
import type { Peeked } from '../read/request.ts'
import { keyPrefixOf } from '../read/state.ts'
import { privateTag } from '../tags/names.ts'
import { type Target, tagTargets, wholeTarget, widened } from '../write/target.ts'
import type { CacheCollection } from './collection.ts'
import type { DefinedCollection, Entries, EntriesOptions, Extension, Note, Watermarks } from './extension.ts'
import type { Internals } from './internals.ts'
import { KeyPolicies } from './key-policy.ts'
import { parsePolicy } from './options.ts'
import { takeSnapshot } from './snapshot.ts'
import { beginSplitLoad } from './split-load.ts'

const NOTE_MS = 7 * 86_400_000

export function extend(cache: Cache, internals: Internals, keyPolicies: KeyPolicies): Extension {
  const { parts, writer, registry, settings, keys } = internals
  const { client } = parts
  const own = new Map<string, Entries>()
  const descriptions = new WeakMap<Policy, DefinedCollection>()
  let defined: readonly DefinedCollection[] = []
  let definedAt = -1
  let findOuterLoad: Extension['currentLoad'] | undefined

  function defineEntries(name: string, { feed, scope = false, ...options }: EntriesOptions = {}): Entries {
    const { nearBytes, frozen, shape, optsOutOfScope } = parsePolicy({ ...options, scope, ttl: 1 }, name, settings)
    // An extension's loader may make up a value, on which all processes must agree.
    const policies = new KeyPolicies(settings, { nearBytes, frozen, shape, optsOutOfScope, mayReloadLocally: false })
    if (feed) parts.watermarks.expectsFeeds = true
    const collection = registry.define(name, policies.forFinding, feed ? [feed] : [])
    collection.state.hasTags = true
    own.set(name, entriesOf(internals, collection, policies, 'find'))
    return own.get(name) as Entries
  }

  return {
    cache,
    prefix: settings.prefix,
    runtime: parts.runtime,
    defaultTtl: settings.ttl,
    isEmbedded: client.isEmbedded,
    get isStoreUp() {
      return client.isUp && !registry.isOff
    },
    get isClosed() {
      return internals.isClosed
    },
    checkOpen() {
      if (internals.isClosed)
        throw new UnstaleError('CLOSED', 'The cache is closed.', 'Call close() last, or create a new cache.')
    },
    report: client.report,
    beforeClose(step) {
      internals.beforeClose.add(step)
      return () => void internals.beforeClose.delete(step)
    },
    defer: client.defer,
    scope: () => internals.scopes?.current(),
    addType: (name, type) => parts.codec.addType(name, type),
    collections() {
      if (definedAt === registry.definitions) return defined
      definedAt = registry.definitions
      defined = registry.collections().flatMap((collection) => {
        const { policy } = collection
        if (!descriptions.has(policy)) descriptions.set(policy, describe(collection))
        return policy.isInline ? [] : (descriptions.get(policy) as DefinedCollection)
      })
      return defined
    },
    keys: entriesOf(internals, keys, keyPolicies, 'look'),
    entries: (name, options) => own.get(name) ?? defineEntries(name, options),
    addStats: (name, read) => void registry.addedStats.set(name, read),
    currentLoad: () => (parts.runtime.loads.isWatching && keys.currentLoad()?.dependencies) || findOuterLoad?.(),
    encloseLoads(find) {
      findOuterLoad = find
    },
    tags: tagTargets,
    invalidate: (targets) => writer.invalidateAll(targets as Target[]),
    openWrite: () => writer.openExplicit(),
    invalidateCommitted: (targets) => writer.invalidateCommitted(targets as Target[]),
    onTargets(listener) {
      writer.listeners.add(listener)
      return () => void writer.listeners.delete(listener)
    },
    widen: (target) => widened(target as Target),
    openBroadcast: (self, receive) => client.session.openBroadcast?.(self, receive),
    addCheck: (check) => internals.features.checks.add(check),
    provideFeed: (source, feed) => parts.watermarks.provide(source, feed),
    checkEveryHit: () => internals.features.checks.checkEveryHit(),
    get checksEveryHit() {
      return internals.features.checks.checksEveryHit
    },
    watermarks: watermarksOf(internals),
    note: (name) => noteOf(internals, name),
    requirePart: (part, user) => requirePart(client.session, part, user),
    async counters(operation) {
      checkOn(internals)
      return client.attempt(client.shardOfPartition(0), operation)
    },
    keyPrefix: (name) => `${settings.keyPrefix}:${keyPrefixOf(name)}`,
  }
}

function checkOn({ registry }: Internals): void {
  if (registry.isOff) throw new UnstaleError('STORE_UNAVAILABLE', 'The cache is off.', 'Call setMode.')
}

function describe(collection: CacheCollection): DefinedCollection {
  const { name, state, policy } = collection
  return {
    name,
    isScoped: state.isScoped,
    normalizesIds: policy.normalize !== undefined,
    declaresTags: policy.tags !== undefined,
    maxLagMs: policy.maxLagMs,
    rules: policy.rules,
    watermarks: state.feeds.map(({ watermark }) => watermark),
    target: (id, scope) => collection.target(id, scope),
    whole: () => wholeTarget(collection.state),
    unmatched: (watermark): Target => ({ name: privateTag(watermark), kind: 'tag' }),
  }
}

function entriesOf(
  internals: Internals,
  collection: CacheCollection,
  policies: KeyPolicies,
  purpose: 'find' | 'look',
): Entries {
  const { forFinding } = policies
  const findNear = (policy: Policy, key: unknown): ReturnType<CacheCollection['findNear']> => {
    const scope = collection.state.isScoped ? internals.scopes?.current() : undefined
    return collection.state.near && collection.findNear(policy, key, scoped(scope, idText(key)), scope)
  }
  const findStored = async (policy: Policy, key: unknown): Promise<Peeked | undefined> => {
    if (collection.state.mode !== 'on') return undefined
    const peeked = await new Promise<unknown>((resolve, reject) =>
      internals.reader.submit(Object.assign(collection.lookup(key, policy, resolve, reject), { purpose })),
    )
    return peeked && (peeked as Peeked).leftMs > 0 ? (peeked as Peeked) : undefined
  }
  const entries: Entries = {
    get mode() {
      return collection.state.mode
    },
    findNear(key) {
      const copy = findNear(forFinding, key)
      return copy && valueOfCopy(copy)
    },
    get(key, load, options) {
      try {
        const policy = policies.of(load, options as KeyOptions<unknown>)
        if (policy.nearBytes > 0 && !collection.state.near)
          internals.registry.ensureNear(collection.name, policy.nearBytes)
        return collection.read(policy, key, options) as Promise<never>
      } catch (error) {
        return Promise.reject(error)
      }
    },
    async replace(key, value, options) {
      await internals.writer.invalidateAll(collection.targets(key).map((target) => ({ ...target, isReplaced: true })))
      // A read that acts on being overtaken is answered only once its fill has ended.
      await entries
        .get(key, () => value, { ...options, onOvertaken: 'throw' })
        .catch((error) => {
          if (error.code !== 'OVERTAKEN') throw error
        })
    },
    async find(key, tags) {
      const policy = tags ? { ...forFinding, tags: () => tags } : forFinding
      const copy = findNear(policy, key)
      if (copy) return { value: valueOfCopy(copy), leftMs: copy.expiresAt - internals.runtime.now() }
      return findStored(policy, key)
    },
    findStored: (key) => findStored(forFinding, key),
    snapshot: () => takeSnapshot(internals, collection.state),
    begin: async (key) => beginSplitLoad(internals, collection.lookup(key, forFinding)),
    target: (key) => collection.target(key),
    whole: () => wholeTarget(collection.state),
  }
  return entries
}

function watermarksOf(internals: Internals): Watermarks {
  const { watermarks, runtime } = internals.parts
  const read: typeof watermarks.read = async (advance) => {
    checkOn(internals)
    return watermarks.read(advance)
  }
  return {
    now() {
      watermarks.expectsFeeds = true
      return read()
    },
    async advance(names, { epoch, at }) {
      // A collection that is off here has skipped its invalidations, and other processes may be serving it.
      // A feed may keep further watermarks for a rule, whose names start with the rule's.
      const skipped = [...internals.states.values()].flatMap(({ mode, feeds }) => (mode === 'off' ? feeds : []))
      await read({
        names: names.filter((name) => skipped.every(({ watermark }) => !name.startsWith(watermark))),
        epoch,
        at,
      })
    },
    refresh: async () => void (await read()),
    poll() {
      if (!internals.isClosed && !internals.registry.isOff) watermarks.poll(runtime.now())
    },
    lagMs: (name) => runtime.now() - watermarks.reachedAt(name),
    hasPassed: (name, moment) => watermarks.hasPassed(name, moment),
  }
}

function noteOf(internals: Internals, name: string): Note {
  const { client } = internals.parts
  const entry = { key: keyPrefixOf('(notes)') + name, shape: 0 }
  return {
    async read() {
      checkOn(internals)
      await client.prepare()
      const { results } = await client.call(client.shardOfEntry(entry.key), (store) => store.read([entry], []))
      return results[0]?.data.toString()
    },
    async write(text) {
      checkOn(internals)
      await client.prepare()
      await replaceValue(client, entry, Buffer.from(text), NOTE_MS)
    },
  }
}
