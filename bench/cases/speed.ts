import { startCluster } from '../../test/support/topologies.ts'
import type { Case } from '../harness/case.ts'
import { atDistance } from '../harness/distance.ts'
import { type PeerRace, peerCase, racePeers } from '../harness/race.ts'

const KEYV = ['cacheable', 'cache-manager']
const HIT = { operation: 'hit', callers: 64, peers: KEYV, references: ['bare'] } as const
const LOCAL_HIT = { operation: 'hit', callers: 1, peers: ['node-redis', 'cacheable'], yardstick: 'node-redis' } as const
const CHANGE = { callers: 64, peers: ['cachified', 'cache-manager'], references: ['bare'] } as const

const onCluster = (spec: PeerRace): Case => ({
  ...peerCase(spec),
  async run(_, settings) {
    const { servers, stop } = await startCluster()
    const nodes = servers.map(({ url }) => url)
    return racePeers(spec, { url: nodes[0], cluster: true, nodes }, settings).finally(stop)
  },
})

const distant = (spec: PeerRace): Case => ({
  ...peerCase(spec),
  run: (redis, settings) => atDistance([redis.url], ([url]) => racePeers(spec, { url, nodes: [redis.url] }, settings)),
})

export default [
  peerCase({ ...LOCAL_HIT, name: 'near-copy', title: 'Near hit, own copy', near: 'copy', target: 13 }),
  peerCase({
    ...LOCAL_HIT,
    name: 'near-frozen',
    title: 'Near hit, frozen',
    near: 'shared',
    references: ['limit'],
    target: 25,
  }),
  peerCase({
    ...HIT,
    name: 'hit-1',
    title: 'Redis hit, 1 caller',
    callers: 1,
    peers: ['async-cache-dedupe', 'cacheable'],
    target: 1,
  }),
  peerCase({ ...HIT, name: 'hit-64', title: 'Redis hit, 64 callers', target: 2 }),
  peerCase({ ...HIT, name: 'hit-10kb', title: 'Redis hit, 10 KB, 64 callers', value: '10 KB', ids: 1000, target: 4 }),
  peerCase({
    ...HIT,
    name: 'batch',
    title: 'Batch of 100 hits',
    operation: 'batch',
    batch: 100,
    callers: 1,
    target: 1.5,
  }),
  onCluster({ ...HIT, name: 'cluster', title: 'Three-node Cluster hit', peers: KEYV.toReversed(), target: 1 }),
  peerCase({
    ...HIT,
    name: 'fill',
    title: 'Miss and fill, 64 callers',
    operation: 'fill',
    peers: KEYV.toReversed(),
    target: 1.3,
  }),
  distant({
    name: 'miss-distant',
    title: 'Miss, 1 caller, Redis 1 ms away',
    operation: 'fill',
    callers: 1,
    ids: 1000,
    peers: ['cache-manager'],
    references: ['bare, awaiting its SET', 'bare'],
    yardstick: 'bare, awaiting its SET',
    target: 1.5,
  }),
  peerCase({ ...CHANGE, name: 'invalidate', title: 'Invalidate, 64 callers', operation: 'invalidate', target: 1.2 }),
  peerCase({ ...CHANGE, name: 'write', title: 'write, against commit-then-delete', operation: 'write', target: 0.5 }),
  peerCase({
    name: 'memory',
    title: 'memoryStore hit',
    operation: 'hit',
    callers: 1,
    memory: true,
    peers: KEYV,
    target: 1,
  }),
]
