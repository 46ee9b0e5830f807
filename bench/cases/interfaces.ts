import { secondary } from '../harness/secondary.ts'

const LOADERS = { 'unstale, load': {}, 'unstale, loadMany': { withLoadMany: true } }
const TAGGED = { feature: 'tags', peers: ['async-cache-dedupe', 'bentocache'] } as const
const CLIENTS = {
  'unstale, ioredis': { client: 'ioredis' },
  'unstale, node-redis': { client: 'redis' },
  'unstale, iovalkey': { client: 'iovalkey' },
} as const
const KEYED = { 'unstale, getOrLoad': { feature: 'getOrLoad' } } as const

export default [
  secondary('call-getMany', 'getMany of 100 misses', { operation: 'fill', batch: 100, callers: 1, ours: LOADERS }),
  secondary('call-getOrLoad', 'getOrLoad hit', { ours: KEYED }),
  secondary('call-write', 'write; peers commit, then delete', {
    operation: 'write',
    peers: ['cachified', 'cacheable'],
  }),
  secondary('call-writeThrough', 'writeThrough; peers commit, then set', { operation: 'writeThrough' }),
  secondary('call-tagged', 'Hit with two tags', TAGGED),
  secondary('call-invalidateTags', 'Invalidate a tag of one entry', { ...TAGGED, operation: 'invalidateTag' }),
  secondary('id-uuid', 'Hit by UUID', { idKind: 'uuid' }),
  secondary('id-composite', 'Hit by composite id', { idKind: 'composite' }),
  secondary('id-scoped', 'Hit in a scope; peers put the tenant in the key', { idKind: 'scoped' }),
  secondary('store-memory', 'Hit in the memory store, own copy', { memory: true, callers: 1 }),
  secondary('store-clients', 'Redis hit through each client', { ours: CLIENTS }),
  secondary('value-20b', 'Hit, 20 B', { value: '20 B' }),
  secondary('value-1mb', 'Hit, 1 MB, 4 callers', { value: '1 MB', ids: 8, callers: 4 }),
  secondary('value-typed', 'Hit, row with a Date and a bigint', { value: 'typed' }),
  secondary('value-text', 'Hit, non-ASCII text', { value: 'non-ASCII' }),
  secondary('value-shapes', 'Hit, 1,024 shapes of row', { value: 'shapes' }),
]
