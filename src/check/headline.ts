import type { Scenario } from './scenario.ts'

/** The library's own row in the catalogue of patterns: two readers race a write of one row. */
export const HEADLINE: Scenario = {
  name: 'unstale',
  rows: { row: 0 },
  app({ db, createCache }) {
    const rows = createCache().define('row', { load: (_: number) => db.get<number>('row'), ttl: '1m' })
    return {
      reads: { get: () => rows.get(1) },
      writes: { write: () => rows.write(1, () => db.update<number>('row', (version) => version + 1)) },
    }
  },
  expected: (_, { row }) => row ?? null,
  processes: { reader: ['get'], 'second reader': ['get'], writer: ['write'], auditor: [] },
  after: { auditor: ['get'] },
  promise: 'No gap',
}
