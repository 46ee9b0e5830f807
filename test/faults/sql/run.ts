import { setTimeout as sleep } from 'node:timers/promises'
import { until } from '../../support/wait.ts'
import { now } from '../plan.ts'
import { FAULTS } from './faults.ts'
import { readsBehind } from './judge.ts'
import { Rig } from './rig.ts'

/** Each round has the names of faults that strike together, how long they last, and the calm that follows them. */
export async function runRounds(rounds) {
  const rig = new Rig()
  const { history } = rig
  try {
    await rig.start()
    await rig.waitForHits()
    await until(() => readsBehind(history) > 0, 120_000)
    for (const { names, ms, calmMs = 0 } of rounds) {
      const incidents = names.map((text) => ({
        ...{ text, at: now(), calmAt: Infinity },
        lane: Object.keys(FAULTS).find((target) => text in FAULTS[target]),
      }))
      history.incidents.push(...incidents)
      await Promise.all(incidents.map(({ lane, text }) => FAULTS[lane][text](rig, ms)))
      await rig.waitForHits()
      for (const incident of incidents) incident.calmAt = now()
      await sleep(calmMs)
    }
    return { history, hits: rig.hits() }
  } finally {
    await rig.stop()
  }
}
