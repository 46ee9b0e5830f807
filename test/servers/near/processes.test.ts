import assert from 'node:assert/strict'
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, test } from 'node:test'
import { startApp } from '../../support/app.ts'
import { CLIENTS } from '../../support/clients.ts'
import { startProxy } from '../../support/proxy.ts'
import { startSingle } from '../../support/topologies.ts'

describe('a holder in another process, on real Redis', { concurrency: 4 }, () => {
  for (const clientName of CLIENTS) {
    test(`${clientName}: serves nothing old after any fault`, async (t) => {
      const { server, address, stop } = await startSingle()
      const proxy = await startProxy(server.port)
      const file = join(server.dir, 'row')
      let version = 0
      const commit = () => writeFileSync(file, `${++version}`)
      commit()
      const holder = fork(new URL('holder-process.ts', import.meta.url), [clientName, `${proxy.port}`, file], {
        execArgv: ['--import', 'tsx'],
      })
      t.after(() => holder.kill('SIGKILL'))
      t.after(proxy.stop)
      t.after(stop)
      const answer = async () => (await once(holder, 'message'))[0]
      const ask = (action) => holder.send(action) && answer()
      await answer()

      const faultsOfRedis = {
        none: () => {},
        flush: () => server.command('FLUSHALL'),
        'eviction of the log': () => server.command('DEL', 'unstale:#log'),
        restart: () => server.restart(),
      }
      for (const [name, fault] of Object.entries(faultsOfRedis)) {
        for (const stopped of ['paused and cut off', 'busy']) {
          assert.equal(await ask('warm'), `${version}`)
          writeFileSync(`${file}.signal`, '')
          if (stopped === 'busy') await ask('spinThenGet')
          else {
            holder.kill('SIGSTOP')
            proxy.cut()
          }
          await fault()
          // A writer that has no near cache, and has never seen a holder.
          const writer = await startApp(t, clientName, address, { load: assert.fail })
          await writer.rows.write(1, commit)
          const read = stopped === 'busy' ? answer() : ask('get')
          writeFileSync(`${file}.signal`, 'go')
          holder.kill('SIGCONT')
          assert.equal(await read, `${version}`, `${stopped}, ${name}`)
          await writer.cache.close()
        }
      }

      await ask('warm')
      const exit = once(holder, 'exit')
      if (clientName === CLIENTS[0]) holder.kill('SIGKILL')
      else holder.send('leaveWithoutClosingCache')
      await exit
      await (await startApp(t, clientName, address, { load: assert.fail })).rows.invalidate(1)
    })
  }
})
