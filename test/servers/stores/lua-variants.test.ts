import assert from 'node:assert/strict'
import { after, afterEach, test } from 'node:test'
import { redisStore } from '../../../src/stores/redis/index.ts'
import * as holders from '../../../src/stores/redis/lua/holders.ts'
import * as invalidate from '../../../src/stores/redis/lua/invalidate.ts'
import * as journals from '../../../src/stores/redis/lua/journals.ts'
import * as leases from '../../../src/stores/redis/lua/leases.ts'
import * as log from '../../../src/stores/redis/lua/log.ts'
import * as reports from '../../../src/stores/redis/lua/reports.ts'
import { plainScript } from '../../../src/stores/redis/lua/script.ts'
import { storeContract } from '../../../src/testing/index.ts'
import { connect } from '../../support/clients.ts'
import { broken, marksIn } from '../../support/marks.ts'
import { stretch } from '../../support/stretch.ts'
import { startSingle } from '../../support/topologies.ts'
import { LUA_VARIANTS } from './lua-variants.ts'
import { sideBySide } from './side-by-side.ts'
import { timelessCases } from './timeless-cases.ts'

const SCRIPTS = [holders, invalidate, journals, leases, log, reports].flatMap(Object.values).filter((one) => one.source)
const MAX_ANSWERS = 20_000
/** A record that ran out on a slow machine would hide a fault, so times are stretched for every mark but this. */
const LAPSE_MARK = 'holder-lapsed'

const { address, stop } = await startSingle()
const { client, close } = await connect('ioredis 6', address, { keyPrefix: 'app:' })
after(() => close().then(stop))

const cases = [storeContract, timelessCases].flatMap((casesOf) => casesOf(() => redisStore(client)))
const compare = sideBySide(client, false)

async function randomCalls() {
  for (let seed = 1, compared = 0; compared < MAX_ANSWERS; seed++) compared += await compare(seed)
}

const caseNamed = (start) => cases.find(({ name }) => name.startsWith(start))

const wholes = SCRIPTS.map((script) => [script, { ...script }])
afterEach(() => {
  for (const [script, whole] of wholes) Object.assign(script, whole)
})

test('stretched times alone fail none of the cases', async () => {
  stretch()
  const named = LUA_VARIANTS.filter(([, mark, , caseName]) => caseName && mark !== LAPSE_MARK).map((row) => row[3])
  for (const caseName of new Set(named)) await caseNamed(caseName).run()
})

for (const [name, mark, replacement, caseName] of LUA_VARIANTS) {
  test(`${caseName ? 'the contract catches' : 'random calls catch'} it on Redis if ${name}`, async () => {
    const marked = SCRIPTS.filter(({ source }) => marksIn(source).includes(mark))
    assert.notEqual(marked.length, 0, `No script has the mark @${mark}.`)
    if (mark !== LAPSE_MARK) stretch()
    for (const script of marked) Object.assign(script, plainScript(broken(script.source, mark, replacement)))
    const run = caseName ? caseNamed(caseName).run : randomCalls
    // Lua that merely fails to run rejects with another kind of error.
    await assert.rejects(run, assert.AssertionError)
  })
}
