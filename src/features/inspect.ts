import { UnstaleError } from '../base/errors.ts'
import { ignore } from '../base/waits.ts'
import type { Core } from '../cache/core.ts'
import { type Names, readGeneration, readNames, readVersion, readWindow } from '../codec/entry.ts'
import type { Codec } from '../codec/index.ts'
import type { EntryDependency, Inspection } from '../contract/api.ts'
import type { EntryRecord } from '../contract/entries.ts'
import { isGeneration, prefixOf, TAG_PREFIX } from '../contract/layout.ts'
import { hasDeclaredTags, lifeOf } from '../read/fitness.ts'
import type { Request } from '../read/request.ts'
import { tagText } from '../tags/names.ts'
import { readEntries, Versions } from '../tags/versions.ts'
import { ruleOf } from './feed-gate.ts'

type Verdict = Pick<Inspection<unknown>, 'state' | 'reason' | 'value' | 'ageMs' | 'dependencies'>

/** For the command line, which knows neither the application's shape nor its types. */
interface Viewpoint {
  readonly shape?: number | undefined
  readonly codec?: Codec
}

export async function readRecords({ parts: { client }, reader }: Core, key: string): Promise<EntryRecord[]> {
  await Promise.all([client.prepare(), reader.filler.drain()])
  return client.call(client.shardOfEntry(key), (store) => store.inspect(key))
}

/** What the store holds for an id, and what a read would make of it. */
export async function inspect(core: Core, lookup: Request, viewpoint: Viewpoint = {}): Promise<Inspection<unknown>> {
  const { key, state, idText } = lookup
  const { shape: ownShape = lookup.shape, codec = core.parts.codec } = viewpoint
  if (state.mode === 'off')
    throw new UnstaleError('STORE_UNAVAILABLE', `${JSON.stringify(state.name)} is off.`, 'Call setMode.')
  const records = await readRecords(core, key)
  return {
    key: `${core.settings.keyPrefix}:${key}`,
    ...(await judge(core, lookup, records, ownShape, codec)),
    near: state.near?.find(idText) !== undefined,
    ...(await countHolders(core, key)),
    records: records.map(({ kind, leftMs, shape, data }) => ({
      kind,
      leftMs: Math.round(leftMs),
      ...(shape !== undefined && { ownShape: shape === ownShape }),
      ...(data && { bytes: data.length }),
    })),
  }
}

/** An announcement of nothing names every holder. The store knows only roughly which of them has which id. */
async function countHolders(
  { parts: { client }, near }: Core,
  key: string,
): Promise<{ nearHolders: number } | undefined> {
  const partition = client.partitionOf(key)
  const shard = client.shardOfPartition(partition)
  const reply = await client.attempt(shard, (store) => store.announce(partition, [], near.id)).catch(ignore)
  return reply && { nearHolders: reply.receipt.holders.length }
}

async function judge(
  core: Core,
  lookup: Request,
  records: EntryRecord[],
  ownShape: number,
  codec: Codec,
): Promise<Verdict> {
  const own = (wanted: EntryRecord['kind']): EntryRecord | undefined =>
    records.find(({ kind, shape = ownShape }) => kind === wanted && shape === ownShape)
  if (own('guard'))
    return { state: 'guarded', reason: 'A write is under way, or one failed and its guard has not lapsed yet.' }
  const value = own('value')
  if (value) return judgeValue(core, lookup, value, codec)
  if (own('lease')) return { state: 'leased', reason: 'Some process is loading it.' }
  if (records.some(({ kind }) => kind === 'value'))
    return { state: 'empty', reason: 'Only a release with another shape has a value.' }
  return { state: 'empty', reason: 'It has not been read since it was invalidated, expired or evicted, if ever.' }
}

const UNUSABLE: Verdict = { state: 'unusable', reason: 'Its format, types or tags are not those of this release.' }

async function judgeValue(core: Core, lookup: Request, record: EntryRecord, codec: Codec): Promise<Verdict> {
  const { client, watermarks, runtime } = core.parts
  const { state, policy, key } = lookup
  const data = record.data as Buffer
  const names = readNames(data)
  if (!names) return UNUSABLE
  const storedUntil = runtime.now() + record.leftMs - readWindow(data)
  const generation = state.generation(client.partitionOf(key))
  const versions = new Versions(client)
  for (const tag of [generation, ...names.tags]) versions.want(tag)
  await Promise.all([versions.send([], readEntries), state.feeds.length + names.feeds.length > 0 && watermarks.read()])

  const holding = names.tags.map((tag, index) => readVersion(data, names, index) === versions.of(tag))
  const dependencies = listDependencies(core, lookup, names, holding)
  const listed = dependencies.length > 0 && { dependencies }
  const isCleared = readGeneration(data) !== versions.of(generation)
  if (client.behind === 0 && (isCleared || holding.includes(false))) {
    const ended = !isCleared && dependencies.find(({ holds, kind }) => !holds && kind !== 'feed')
    const reason = ended
      ? `The ${ended.kind} ${JSON.stringify(ended.name)} that it depends on was invalidated, is guarded or was evicted.`
      : 'The collection was cleared, or the store has lost a key that it depends on.'
    return { state: 'invalidated', reason, ...listed }
  }
  try {
    const value = codec.decode(data, names.valueAt)
    const now = runtime.now()
    const life = hasDeclaredTags(lookup, value, names) && lifeOf(policy, value, data, storedUntil, now)
    if (!life) return UNUSABLE
    const found = { value, ageMs: Math.round(now - life.loadedAt), ...listed }
    if (life.expiresAt <= now) return { state: 'expired', reason: 'It is past its ttl, in a stale window.', ...found }
    return { state: 'filled', reason: whyUnserved(core, lookup, names) ?? 'Nothing has invalidated it.', ...found }
  } catch {
    return UNUSABLE
  }
}

function listDependencies(
  { parts, runtime }: Core,
  { key }: Request,
  names: Names,
  holding: boolean[],
): EntryDependency[] {
  const tags = names.tags.flatMap((tag, index): EntryDependency | [] => {
    const holds = holding[index]
    const text = tagText(tag)
    if (text !== undefined) return { kind: 'tag', name: text, holds }
    if (tag.startsWith(TAG_PREFIX) || tag === key) return []
    const collection = decodeURIComponent(prefixOf(tag).slice(0, -1))
    return isGeneration(tag) ? { kind: 'collection', name: collection, holds } : { kind: 'id', name: tag, holds }
  })
  const feeds = names.feeds.map(
    (feed): EntryDependency => ({
      kind: 'feed',
      name: ruleOf(feed.watermark),
      holds: runtime.now() <= parts.watermarks.coveredUntil([feed]),
    }),
  )
  // A collection has a generation in each partition.
  const isListed = (one: EntryDependency, index: number): boolean =>
    one.kind !== 'collection' ||
    !one.holds ||
    tags.findIndex(({ kind, name }) => kind === one.kind && name === one.name) === index
  return [...tags.filter(isListed), ...feeds]
}

function whyUnserved({ parts, runtime }: Core, { state }: Request, names: Names): string | undefined {
  if (state.mode !== 'on') return `It is not served in the mode ${state.mode}.`
  if (parts.client.behind !== 0) return 'It is not served while invalidations wait for a retry.'
  const isCovered = runtime.now() <= parts.watermarks.coveredUntil([...state.feeds, ...names.feeds])
  return isCovered ? undefined : 'It is not served while its change feed is behind.'
}
