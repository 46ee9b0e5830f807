/** A value on its way into the store: encoded, with room for the versions of what it depends on. */
import { UnstaleError } from '../base/errors.ts'
import { versionOf } from '../base/versions.ts'
import { Names, NO_NAMES, writeHeader, writeVersion } from '../codec/entry.ts'
import { MAX_VALUE_BYTES } from '../codec/index.ts'
import { generationName, isGeneration, TAG_PREFIX } from '../contract/layout.ts'
import type { Dependencies } from '../tags/dependencies.ts'
import { newCheck } from '../tags/fence.ts'
import { tagList, tagName } from '../tags/names.ts'
import type { Parts } from './parts.ts'
import { ttlOf } from './policy.ts'
import type { Request, State } from './request.ts'
import { OTHER_CACHE, reportUnstored, TOO_MANY_TAGS } from './unstored.ts'

/** Entries loaded together should not all expire together. */
const JITTER = 0.1
/** A version is kept this much longer than its entry, which covers a handoff and a slow fill. */
const VERSION_MARGIN_MS = 2_000

export interface Origin {
  /** When the source began to be read. */
  readonly startedAt: number
  /** The version of the collection's generation from before then. */
  readonly generation: number
  /** The store counts the ttl from its lease, which was taken by then. */
  readonly leasedBy?: number
  readonly isWrittenThrough?: boolean
}

export interface EncodedEntry {
  /** Equal to what a hit will decode. */
  readonly value: unknown
  readonly dependencies: Dependencies
  readonly names: Names
  /** Undefined if it must not be stored. */
  readonly data: Buffer | undefined
  /** Undefined if it must not be kept anywhere. */
  readonly encodedBytes: number | undefined
  /** 0 for a value that is not to be kept. */
  readonly ttlMs: number
  readonly keptMs: number
  readonly rowVersion: string | undefined
}

/** Throws for a value, tag, ttl or row version that is not allowed. */
export function encodeEntry(
  parts: Parts,
  request: Request,
  result: unknown,
  read: Dependencies,
  origin: Origin,
): EncodedEntry {
  const { codec, runtime, client } = parts
  const { policy, state } = request
  const dependencies = withDeclaredTags(parts, request, result, read)
  const { tags, feeds, isSpoiled } = dependencies
  const names =
    isSpoiled || !(tags || feeds) ? NO_NAMES : new Names([...(tags?.keys() ?? [])], [...(feeds?.values() ?? [])])
  const { startedAt, leasedBy = /* @started-at */ startedAt, generation, isWrittenThrough = false } = origin
  const { data, bytes, copy } = codec.capture(result, generation > 0 && !isSpoiled ? names.valueAt : undefined)

  const askedMs = ttlOf(policy, result)
  const ttlMs = Math.max(
    0,
    Math.min(askedMs * (1 - JITTER * runtime.random()), dependencies.expiresAt - /* @leased-by */ leasedBy),
  )
  const windowMs = ttlMs > 0 ? Math.ceil(Math.max(policy.staleWhileRevalidateMs, policy.staleIfErrorMs)) : 0
  const askedTtlMs = typeof policy.ttlMs === 'number' ? askedMs : askedMs + runtime.now() - startedAt
  if (data) writeHeader(data, { ttlMs, askedTtlMs, windowMs, generation, isWrittenThrough }, names)

  const isTooLarge = bytes > MAX_VALUE_BYTES
  if (isTooLarge || dependencies.hasTooMany) state.stats.oversizeValues++
  if (isTooLarge) {
    const problem = `A value of ${JSON.stringify(state.name)} takes ${bytes} bytes and was not cached.`
    client.report(new UnstaleError('VALUE_TOO_LARGE', problem, `Keep values within ${MAX_VALUE_BYTES} bytes.`))
  }
  const obstacle = dependencies.hasTooMany ? TOO_MANY_TAGS : read.obstacle
  if (obstacle) reportUnstored(client, state, obstacle)
  return {
    value: copy,
    dependencies,
    names,
    data: isTooLarge ? undefined : data,
    encodedBytes: isTooLarge || isSpoiled ? undefined : bytes,
    ttlMs,
    keptMs: ttlMs + windowMs,
    rowVersion: policy.rowVersion && versionOf(policy, result),
  }
}

/** Writes the versions of its tags into the entry, unless one of them has been invalidated since it was read. */
export async function fenceEntry(
  { fence, client }: Parts,
  state: State,
  entry: EncodedEntry,
): Promise<'fenced' | 'overtaken' | 'unknown'> {
  const { data, names, dependencies, keptMs } = entry
  if (!data) return 'unknown'
  for (const other of dependencies.otherFences ?? []) {
    const isSame = await fence.sharesStoreWith(other)
    if (isSame === false) reportUnstored(client, state, OTHER_CACHE)
    if (!isSame) return 'unknown'
  }
  const checks = names.tags.map((tag) =>
    newCheck(
      tag,
      isGeneration(tag) ? Number.POSITIVE_INFINITY : keptMs + VERSION_MARGIN_MS,
      dependencies.tags?.get(tag),
    ),
  )
  await fence.check(checks)
  if (checks.some(({ isOvertaken }) => isOvertaken)) return 'overtaken'
  for (const [index, { version }] of checks.entries()) writeVersion(data, names, index, version)
  return /* @has-versions */ checks.every(({ version }) => version) ? 'fenced' : 'unknown'
}

function withDeclaredTags({ client }: Parts, request: Request, value: unknown, read: Dependencies): Dependencies {
  const { policy, state, id, scope, key } = request
  if (!policy.tags && !read.tags && !state.seams.addDependencies) return read
  const dependencies = read.fork()
  const declared = policy.tags ? tagList(policy.tags(id, value)) : []
  for (const tag of declared) dependencies.add(tagName(tag, scope))
  state.seams.addDependencies?.(request, declared, dependencies)
  // What stands in for tags when a process has more failed invalidations than it can remember.
  if (dependencies.tags) dependencies.add(generationName(TAG_PREFIX, client.partitionOf(key)))
  return dependencies
}
