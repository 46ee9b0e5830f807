// Turns the record of a fault run into operations for the explorer's history checker.
import { checkHistory } from '../../../src/check/history.ts'
import { isVersionOf, MODES, versionAt } from './plan.ts'

const keyOf = ({ mode, id }) => `${mode} ${id}`

/** A recovery counts as another program's write of a new version, which has the value that the row came back with. */
export function operationsOf({ calls, commits, recoveries }, maxLagOf = (mode) => MODES[mode].maxLag) {
  const restored = recoveries.flatMap(({ crashedAt, rows, at, wallMs }) =>
    rows.map((row) => ({ ...row, crashedAt, at, value: row.version, version: versionAt(wallMs, row.id) })),
  )
  const restorations = new Map()
  for (const row of restored)
    restorations.set(row.mode + row.value, [...(restorations.get(row.mode + row.value) ?? []), row])
  const versionOf = ({ mode, version, endedAt }) =>
    restorations.get(mode + version)?.findLast(({ crashedAt }) => crashedAt < endedAt)?.version ?? version

  const committed = ({ mode, id, version, at }) => ({
    ...{ kind: 'write', lane: 'database', key: keyOf({ mode, id }), outcome: 'ok', version },
    ...{ beganAt: at, endedAt: at, committedAt: at, maxLag: maxLagOf(mode) },
  })
  const operationOf = (call) => {
    const { kind, lane, way, id, beganAt, endedAt } = call
    const version = kind === 'read' ? versionOf(call) : call.version
    return {
      ...{ kind, lane: way ? `${lane} (${way})` : lane, key: keyOf(call), beganAt, endedAt, outcome: 'ok' },
      version: isVersionOf(version, id) ? version : undefined,
    }
  }
  return [...[...commits, ...restored].map(committed), ...calls.filter(({ error }) => !error).map(operationOf)]
}

/** The reads that were older than a commit. Within `maxLag` they break no promise, and show that the judge sees them. */
export const readsBehind = (history) => checkHistory(operationsOf(history, () => 0)).length

export function judge(history) {
  const { calls, commits, recoveries, incidents } = history
  const operations = operationsOf(history)
  const outages = incidents.filter(({ lane }) => lane === 'postgres')
  const isInOutage = ({ beganAt, endedAt }) => outages.some(({ at, calmAt }) => endedAt > at && beganAt < calmAt)
  const isLost = (commit) =>
    recoveries
      .find(({ wallMs }) => commit.version < versionAt(wallMs, 0))
      ?.rows.some((row) => keyOf(row) === keyOf(commit) && row.version < commit.version)
  return {
    operations,
    violations: checkHistory(operations),
    /** Only a database that is away may fail a call. */
    failures: calls.filter((call) => call.error && !isInOutage(call)),
    lostCommits: new Set(commits.filter(isLost).map(({ mode, version }) => mode + version)).size,
  }
}
