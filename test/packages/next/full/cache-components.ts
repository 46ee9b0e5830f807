import { testApplication } from '../cases.ts'

await testApplication({ cacheComponents: true })
