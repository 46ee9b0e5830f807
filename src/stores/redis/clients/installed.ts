import { findPackage } from '../../../base/installed.ts'

const CLIENTS = ['ioredis', 'redis', 'iovalkey'] as const

export const INSTALL_A_CLIENT =
  'Run "npm install ioredis" (or redis, or iovalkey); ioredis and redis must be 5 or later.'

/** Passes over the old releases that an application may have for another use. */
export function findRedisClient(
  files: readonly string[],
): { name: (typeof CLIENTS)[number]; file: string } | undefined {
  return findPackage(CLIENTS, files, { ioredis: 5, redis: 5 })
}
