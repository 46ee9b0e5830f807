// Each fault strikes, lasts about `ms`, and is then repaired. Those of different targets may overlap.
import { setTimeout as sleep } from 'node:timers/promises'
import pg from 'pg'
import { startPostgres } from '../../support/postgres.ts'
import { until } from '../../support/wait.ts'
import { PROCESSES } from './plan.ts'
import { LOSSY } from './rig.ts'

const anyPlace = () => Math.floor(Math.random() * PROCESSES)

export const FAULTS = {
  process: {
    async 'freeze a process'({ processes }, ms) {
      const { child } = processes[anyPlace()]
      child.kill('SIGSTOP')
      await sleep(ms)
      child.kill('SIGCONT')
    },
    async 'kill a writer as it commits'(rig) {
      const place = anyPlace()
      rig.processes[place].child.send('die')
      await rig.processes[place].exit
      rig.startProcess(place)
    },
  },
  redis: {
    async 'hang Redis'({ redis }, ms) {
      redis.pause()
      await sleep(ms)
      redis.resume()
    },
    async 'kill Redis, and restart it from an old dump'({ redis }, ms) {
      await redis.command('SAVE')
      await sleep(ms / 2)
      await redis.kill()
      await sleep(ms / 2)
      await redis.restart()
    },
    'flush Redis': ({ redis }) => redis.command('FLUSHALL'),
  },
  postgres: {
    // The server then restarts under the same start time.
    'kill a backend of PostgreSQL': (rig) =>
      rig.recoverFrom(async () => {
        const client = new pg.Client(rig.postgres.url).on('error', () => {})
        await client.connect()
        const restarts = () => rig.postgres.log().split('reinitializing').length
        const before = restarts()
        process.kill(client.processID, 'SIGKILL')
        await until(() => restarts() > before)
      }),
    'stop PostgreSQL immediately': (rig) =>
      rig.recoverFrom(() => rig.postgres.kill().then(() => rig.postgres.restart())),
    async 'promote a standby'(rig) {
      const standby = await startPostgres({ settings: LOSSY, standbyOf: rig.postgres })
      await rig.recoverFrom(async () => {
        await rig.postgres.stop()
        rig.postgres = standby
        await standby.query('SELECT pg_promote()')
      })
    },
  },
}
