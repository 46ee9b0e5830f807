import { testApplication } from './cases.ts'

// `npm run test:next` covers every kind of route, other configs, a second build and `next dev`.
await testApplication({ cacheComponents: true }, ['static'])
