/** What the counts of the statements say: what was saved, what was dear, and what would help. */
import type { StatementStats } from '../../contract/api.ts'

export interface Advice {
  readonly text: string
  readonly command?: string
}

/** With the time in the database of the statements that it concerns. */
export type RankedAdvice = Advice & { readonly ms: number }

const INSTALL = 'npx unstale sql install'

/** Each hit is taken to save what the statement's other reads took on average. */
export function savedMsOf({ hits, misses, missMs, passes, passMs }: StatementStats): number {
  return hits * (misses > 0 ? missMs / misses : passMs / Math.max(1, passes))
}

export const top = <T>(items: readonly T[], weigh: (item: T) => number): T[] =>
  items.filter((item) => weigh(item) > 0).sort((one, other) => weigh(other) - weigh(one))

/** Each cause with the number of results that it invalidated, the most first. */
export function causesOf(statements: readonly StatementStats[]): [string, number][] {
  const counts = new Map<string, number>()
  for (const { invalidatedBy } of statements)
    for (const [cause, count] of Object.entries(invalidatedBy)) counts.set(cause, (counts.get(cause) ?? 0) + count)
  return top([...counts], ([, count]) => count)
}

const REMEDIES: [RegExp, (name: string) => Advice][] = [
  [
    /^the triggers are not installed|has missing or altered triggers$/,
    () => ({
      text: "Some reads found no triggers. If that goes on, install them as the tables' owner, with --prefix if you use one.",
      command: INSTALL,
    }),
  ],
  [
    /^it calls (.+)\(\), which may read or write anything/s,
    (name) => ({
      text: `If ${name}() depends on its arguments alone, name it in the pureFunctions option or in UNSTALE_PURE_FUNCTIONS. If it only reads, write it in SQL.`,
    }),
  ],
  [/^it calls a SECURITY DEFINER/, () => ({ text: 'Give each SECURITY DEFINER function a SET search_path.' })],
  [
    /^(.+) is excluded$/s,
    (name) => ({ text: `To cache ${name}, take it out of the exclude option or of UNSTALE_EXCLUDE.` }),
  ],
  [/is not READ COMMITTED$/, () => ({ text: 'Use READ COMMITTED for transactions that only read.' })],
  [
    /has done more than read$/,
    () => ({ text: 'Where it is safe, read before a transaction writes or after it ends.' }),
  ],
  [/^it was queued behind/, () => ({ text: 'Await each query on a connection, or send them through the pool.' })],
  [/is to a replica$/, () => ({ text: "Name the replica's primary in the primary option or in UNSTALE_PRIMARY." })],
]

function adviceFor({ reason = '', passMs, missingIndex, invalidated, missMs }: StatementStats): RankedAdvice[] {
  const advice = REMEDIES.flatMap(([pattern, remedy]) => {
    const match = pattern.exec(reason)
    return match ? { ...remedy(match[1]), ms: passMs } : []
  })
  if (!missingIndex || invalidated === 0) return advice
  const text = `Any write to the table invalidates these results. With this index, and "${INSTALL}" run again, only writes to their rows would.`
  return [...advice, { text, command: `CREATE INDEX ON ${missingIndex};`, ms: missMs }]
}

/** The advice that concerns the most time first. */
export function adviceOf(statements: readonly StatementStats[]): RankedAdvice[] {
  const merged = new Map<string, RankedAdvice>()
  for (const advice of statements.flatMap(adviceFor)) {
    const key = advice.text + advice.command
    merged.set(key, { ...advice, ms: advice.ms + (merged.get(key)?.ms ?? 0) })
  }
  return top([...merged.values()], ({ ms }) => ms)
}
