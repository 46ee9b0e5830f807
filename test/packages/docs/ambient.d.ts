// What a sample may use without defining it. A page's own definition or import of the same name wins.

interface User {
  id: number
  name: string
  email: string
  orgId: number
  version: number
}

/** The reader's own data access. Any other method takes and returns anything. */
declare const db: {
  findUser(id: number, signal?: AbortSignal): Promise<User | null>
  findUsers(ids: number[], signal?: AbortSignal): Promise<User[]>
  findUserByEmail(email: string, signal?: AbortSignal): Promise<User | null>
  renameUser(id: number, name: string): Promise<User>
  // biome-ignore lint/suspicious/noExplicitAny: stands for code that the page does not show
} & Record<string, (...args: any[]) => Promise<any>>

declare const cache: import('unstale').Cache
declare const users: import('unstale').Collection<number, User | null>
declare const redis: import('ioredis').Redis
declare const pool: import('pg').Pool
declare const databaseUrl: string
declare const prisma: import('../integrations/node_modules/.prisma/client/index.js').PrismaClient
declare const Prisma: typeof import('../integrations/node_modules/.prisma/client/index.js').Prisma
declare namespace Prisma {
  type Decimal = import('../integrations/node_modules/.prisma/client/index.js').Prisma.Decimal
}
