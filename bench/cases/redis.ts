import { startCluster } from '../../test/support/topologies.ts'
import type { Case } from '../harness/case.ts'
import { peerCase, racePeers } from '../harness/race.ts'

const cluster: Case = {
  name: 'cluster',
  title: 'Three-node Cluster hit, 64 callers',
  profilesItself: true,
  async run(_, settings) {
    const { servers, stop } = await startCluster()
    const nodes = servers.map(({ url }) => url)
    const spec = { name: this.name, title: this.title, operation: 'hit', callers: 64, target: 1.2 } as const
    return racePeers(spec, { url: nodes[0], cluster: true, nodes }, settings).finally(stop)
  },
}

export default [
  peerCase({ name: 'hit-1', title: 'Redis hit, 1 caller', operation: 'hit', callers: 1, target: 1 }),
  peerCase({ name: 'hit-64', title: 'Redis hit, 64 callers', operation: 'hit', callers: 64, target: 2 }),
  peerCase({ name: 'hit-256', title: 'Redis hit, 256 callers', operation: 'hit', callers: 256, target: 2.5 }),
  peerCase({
    name: 'hit-10kb',
    title: 'Redis hit, 10 KB, 64 callers, 1,000 ids',
    operation: 'hit',
    callers: 64,
    value: '10 KB',
    ids: 1000,
    target: 2,
  }),
  peerCase({ name: 'fill', title: 'Miss and fill, 64 callers', operation: 'fill', callers: 64, target: 1.5 }),
  peerCase({ name: 'invalidate', title: 'Invalidate, 64 callers', operation: 'invalidate', callers: 64, target: 2 }),
  peerCase({
    name: 'batch',
    title: 'Batch of 100 hits, 1 caller',
    operation: 'batch',
    batch: 100,
    callers: 1,
    target: 1.3,
  }),
  cluster,
]
