import { createRequire } from 'node:module'
import * as imported from 'unstale'

const required = createRequire(import.meta.url)('unstale')

for (const [way, { createCache, memoryStore }] of Object.entries({ import: imported, require: required })) {
  let name = 'Ada'
  const cache = createCache({ store: memoryStore() })
  const names = cache.define('name', { load: (_id) => name, ttl: '1h' })
  const before = await names.get(1)
  await names.write(1, () => {
    name = 'Grace'
  })
  console.log(`${way}:`, before, await names.get(1))
  await cache.close()
}
