import type { Case } from '../harness/case.ts'
import { peerCase, race, ratio } from '../harness/race.ts'

const HITS = { operation: 'hit', callers: 1 } as const

const tagged: Case = {
  name: 'near-tagged',
  title: 'Near hit, own copy, with two tags and with none',
  profilesItself: true,
  async run({ url }, settings) {
    const entrant = { ...HITS, url, library: 'unstale', near: 'copy' } as const
    const entrants = [
      { ...entrant, label: 'tagged', feature: 'tags' as const },
      { ...entrant, label: 'untagged' },
    ]
    const figures = await race(this.name, entrants, settings)
    return { figures, comparisons: [ratio(figures[0], figures[1], 0.8)] }
  },
}

export default [
  peerCase({ ...HITS, name: 'near-copy', title: 'Near hit, own copy', near: 'copy', target: 6 }),
  peerCase({ ...HITS, name: 'near-frozen', title: 'Near hit, frozen (peers may share)', near: 'shared', target: 12 }),
  tagged,
]
