/** The statement shapes of a fleet, for `top` and `doctor`. */
import type { StatementStats } from '../../contract/api.ts'
import type { Report } from '../../features/fleet.ts'
import { readsOf, withoutColumns } from '../../sql/statement-stats.ts'
import { printable } from '../terminal.ts'

/** Counts since the processes started, the most read first. */
export function mergeStatements(reports: readonly Report[]): StatementStats[] {
  const merged = new Map<string, StatementStats>()
  const all = reports.flatMap(({ collections }) =>
    Object.values(collections).flatMap(({ statements }) => statements ?? []),
  )
  for (const stats of all) {
    const { hits = 0, misses = 0, passes = 0, reason } = merged.get(stats.shape) ?? {}
    const sums = { hits: hits + stats.hits, misses: misses + stats.misses, passes: passes + stats.passes }
    merged.set(stats.shape, { ...stats, ...sums, reason: stats.reason ?? reason })
  }
  return [...merged.values()].sort((one, other) => readsOf(other) - readsOf(one))
}

export const shortShape = ({ shape }: StatementStats): string => printable(withoutColumns(shape))
