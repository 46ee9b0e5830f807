/** What `stats`, the report and the commands all do with the statistics of statements. */

export const OUTCOMES = ['hits', 'misses', 'passes'] as const
export type Counts = Record<(typeof OUTCOMES)[number], number>

export const readsOf = ({ hits, misses, passes }: Counts): number => hits + misses + passes

export function totalOf(all: readonly Counts[]): Counts {
  const [hits, misses, passes] = OUTCOMES.map((outcome) => all.reduce((sum, counts) => sum + counts[outcome], 0))
  return { hits, misses, passes }
}

/** An ORM's list of columns would fill the line, and hide what the statement reads. */
export const withoutColumns = (shape: string): string => shape.replace(/^(select) .{30,}? (from) /i, '$1 … $2 ')
