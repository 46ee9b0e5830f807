import assert from 'node:assert/strict'
import { after, test } from 'node:test'
import { redisStore } from '../../../src/stores/redis/index.ts'
import * as holders from '../../../src/stores/redis/lua/holders.ts'
import * as invalidate from '../../../src/stores/redis/lua/invalidate.ts'
import * as journals from '../../../src/stores/redis/lua/journals.ts'
import * as leases from '../../../src/stores/redis/lua/leases.ts'
import * as log from '../../../src/stores/redis/lua/log.ts'
import { plainScript } from '../../../src/stores/redis/lua/script.ts'
import { storeContract } from '../../../src/testing/index.ts'
import { connect } from '../../support/clients.ts'
import { broken, marksIn } from '../../support/marks.ts'
import { startSingle } from '../../support/topologies.ts'
import { LUA_VARIANTS } from './lua-variants.ts'
import { sideBySide } from './side-by-side.ts'

const SCRIPTS = [holders, invalidate, journals, leases, log].flatMap(Object.values).filter((one) => one.source)
const MAX_ANSWERS = 20_000

const { address, stop } = await startSingle()
const { client, close } = await connect('ioredis 6', address, { keyPrefix: 'app:' })
after(() => close().then(stop))

const cases = storeContract(() => redisStore(client))
const compare = sideBySide(client, false)

async function randomCalls() {
  for (let seed = 1, compared = 0; compared < MAX_ANSWERS; seed++) compared += await compare(seed)
}

for (const [name, mark, replacement, caseName] of LUA_VARIANTS) {
  test(`${caseName ? 'the contract catches' : 'random calls catch'} it on Redis if ${name}`, async (t) => {
    const marked = SCRIPTS.filter(({ source }) => marksIn(source).includes(mark))
    assert.notEqual(marked.length, 0, `No script has the mark @${mark}.`)
    for (const script of marked) {
      const whole = { ...script }
      Object.assign(script, plainScript(broken(script.source, mark, replacement)))
      t.after(() => Object.assign(script, whole))
    }
    const run = caseName ? cases.find((one) => one.name.startsWith(caseName)).run : randomCalls
    // Lua that merely fails to run rejects with another kind of error.
    await assert.rejects(run, assert.AssertionError)
  })
}
