import { inspect as show } from 'node:util'
import ms from 'ms'
import { internalsOf } from '../../cache/internals.ts'
import { CLASSLESS } from '../../codec/classless.ts'
import type { Inspection, Mismatch } from '../../contract/api.ts'
import { inspect, readRecords } from '../../features/inspect.ts'
import { CAUSES } from '../../features/mismatch/explain.ts'
import type { Request } from '../../read/request.ts'
import { parseId } from '../ids.ts'
import { printJson } from '../json.ts'
import { listed, Mistake, type Target, type TargetFlags, withTarget } from '../target.ts'
import { counted, describeError, paint, printable } from '../terminal.ts'
import { exitOnceFlushed, importCache } from '../user-module.ts'
import { collectionOf } from './collection.ts'
import { doubtAbout } from './doubts.ts'

interface Flags extends TargetFlags {
  key?: string
  compare?: string
  export?: string
}

/** What a read by one release would find. The store knows a shape only by its hash. */
interface Reading
  extends Pick<Inspection<unknown>, 'state' | 'reason' | 'value' | 'ageMs' | 'dependencies' | 'nearHolders'> {
  readonly shape: string | undefined
}

interface Findings {
  readonly key: string
  readonly readings: readonly Reading[]
  /** With `--compare`. Absent if the application's release has no value. */
  readonly mismatch?: Mismatch | null | undefined
  readonly records: readonly { kind: string; leftMs: number; shape: string | undefined; bytes: number | undefined }[]
}

const LABEL_WIDTH = 8

export async function inspectEntry(name: string | undefined, text: string | undefined, flags: Flags): Promise<void> {
  if ((name === undefined) === (flags.key === undefined)) throw new Error('Name a collection and an id, or else --key.')
  if (flags.compare !== undefined && flags.key !== undefined)
    throw new Error('--compare needs a collection, since the loader of a key comes with each call.')
  const idText = flags.key ?? text
  const id = idText === undefined ? undefined : parseId(idText)
  await withTarget(flags, async (target) => {
    const collection = collectionOf(target, name ?? target.internals.keys.name)
    const findings = await examine(target, collection.lookup(id))
    if (findings.records.length === 0 && flags.check !== false) {
      const doubt = await doubtAbout(target, collection.state, { scope: flags.scope, ids: [id] })
      if (doubt) throw new Mistake(doubt)
      if (id === undefined) throw new Mistake('Nothing is stored without an id. Name one after the collection.')
    }
    const compared = flags.compare === undefined ? {} : { mismatch: await compare(name as string, id, flags) }
    if (flags.json) printJson({ ...findings, ...compared })
    else console.log(formatFindings({ ...findings, ...compared }))
  }).finally(() => {
    // A turn later, so that a failure is printed first.
    if (flags.compare !== undefined) setImmediate(exitOnceFlushed)
  })
}

/** Only the application's own cache knows the loader. */
async function compare(name: string, id: unknown, flags: Flags): Promise<Mismatch | null | undefined> {
  try {
    const cache = await importCache(flags.compare as string, flags.export)
    const collection = internalsOf(cache)
      .registry.collections()
      .find((defined) => defined.name === name)
    if (!collection) throw new Error(`${flags.compare} does not define the collection ${listed([name])}.`)
    const run = () => collection.inspect(id, { compare: true })
    return (await (flags.scope === undefined ? run() : cache.withScope(flags.scope, run))).mismatch
  } catch (error) {
    throw new Mistake(`Cannot compare: ${describeError(error)}`)
  }
}

function describeMismatch(mismatch: Mismatch | null | undefined): string[] {
  if (mismatch === undefined) return ['not run, since this release has no value to compare']
  if (mismatch === null) return [`${paint('green', 'equal')} to the cached value`]
  const [cause, remedy] = CAUSES[mismatch.cause]
  return [
    `${paint('red', 'differs')} in ${mismatch.fields.join(', ')}`,
    `The likeliest cause is that ${cause}.`,
    remedy,
  ]
}

async function examine({ internals }: Target, lookup: Request): Promise<Findings> {
  const records = await readRecords(internals, lookup.key)
  const shapes = [...new Set(records.flatMap(({ shape }) => shape ?? []))]
  const hex = (shape: number | undefined): string | undefined => shape?.toString(16).padStart(8, '0')
  const read = async (shape?: number): Promise<Reading> => {
    const { key, near, records, ...verdict } = await inspect(internals, lookup, { shape, codec: CLASSLESS })
    return { shape: hex(shape), ...verdict }
  }
  return {
    key: `${internals.settings.keyPrefix}:${lookup.key}`,
    readings: await Promise.all(shapes.length > 0 ? shapes.map(read) : [read()]),
    records: records.map(({ kind, leftMs, shape, data }) => ({
      kind,
      leftMs: Math.round(leftMs),
      shape: hex(shape),
      bytes: data?.length,
    })),
  }
}

function formatFindings(findings: Findings): string {
  const { key, readings, records } = findings
  const row = (label: string, text: string): string => `${label.padEnd(LABEL_WIDTH)}${text}`
  const ofRecords = records.map(({ kind, leftMs, shape, bytes }) => {
    const parts = [kind, shape && `shape ${shape}`, bytes && counted(bytes, 'byte'), `${ms(leftMs)} left`]
    return row('record', parts.filter(Boolean).join(', '))
  })
  const ofReadings = readings.flatMap((reading) => {
    const { shape, state, reason, ageMs, value, dependencies = [] } = reading
    const shown = show(value, { depth: 10, maxArrayLength: 1_000, breakLength: 80 - LABEL_WIDTH }).split('\n')
    return [
      '',
      ...(readings.length > 1 ? [row('shape', `${shape}`)] : []),
      row('state', `${paint(state === 'filled' ? 'green' : 'yellow', state)}: ${reason}`),
      ...(ageMs === undefined ? [] : [row('age', ms(ageMs))]),
      ...dependencies.map(({ kind, name, holds }) =>
        row(
          kind === 'tag' ? 'tag' : 'needs',
          `${kind === 'tag' ? '' : `${kind} `}${printable(name)}${holds ? '' : paint('yellow', ' (no longer holds)')}`,
        ),
      ),
      ...('value' in reading ? shown.map((line, index) => row(index === 0 ? 'value' : '', printable(line))) : []),
    ]
  })
  const [{ nearHolders }] = readings
  const ofHolders = nearHolders ? [row('near', `${counted(nearHolders, 'holder')} may have a copy`)] : []
  const ofLoader =
    'mismatch' in findings
      ? ['', ...describeMismatch(findings.mismatch).map((line, index) => row(index === 0 ? 'loader' : '', line))]
      : []
  return [row('key', paint('bold', printable(key))), ...ofRecords, ...ofHolders, ...ofReadings, ...ofLoader].join('\n')
}
