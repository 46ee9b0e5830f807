import { testApplication } from '../cases.ts'

await testApplication({ experimental: { useCache: true } })
