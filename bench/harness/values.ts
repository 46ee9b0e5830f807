import { range } from './numbers.ts'

const record = (id: number) => ({
  id,
  name: `Customer number ${id}`,
  email: `customer${id}@example.com`,
  plan: ['free', 'team', 'enterprise'][id % 3],
  active: id % 2 === 0,
  credit: id * 1.25,
  createdAt: new Date(1_700_000_000_000 + id * 60_000).toISOString(),
  address: `${id} Long Harbour Street, Springfield`,
})

/** What loaders return, by its size as JSON. */
export const VALUES = {
  '200 B': record,
  '10 KB': (id: number) => ({ id, records: range(50, id * 50).map(record) }),
}

export interface Value {
  id: number
}
