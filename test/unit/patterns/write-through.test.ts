import assert from 'node:assert/strict'
import { describe, test } from 'node:test'
import fc from 'fast-check'
import { versionText } from '../../../src/base/versions.ts'
import { TOMBSTONE_MS, WRITE_LEASE_MS } from '../../../src/contract/entries.ts'
import { GUARD_MS } from '../../../src/contract/tags.ts'
import { gate, LAYOUTS, settle, table, world } from '../../support/world.ts'

const rowVersion = (row) => row.v

for (const [layout, settings] of LAYOUTS) {
  for (const near of [false, true]) {
    describe(`${layout}${near ? ', near' : ''}`, () => {
      async function start(options = {}) {
        const w = world(settings)
        const db = table({ 1: { v: 0 } })
        const [a, b, reader] = w.fleet(3, db, { near, ...options })
        await w.advance(100)
        await reader.rows.get(1)
        const commit = (v) => db.set(1, v === null ? null : { v }) ?? (v === null ? null : { v })
        /** Guards at once; the test then decides when it commits and when its callback returns. */
        async function begin(process) {
          const returned = gate()
          const done = process.rows.writeThrough(1, () => returned.promise)
          await w.advance(50)
          let row
          return {
            commit: (v) => {
              row = commit(v)
            },
            end: () => returned.open(row) ?? w.finish(done),
          }
        }
        async function expectRead(v, source) {
          const before = db.calls.length
          assert.deepEqual(await w.finish(reader.rows.get(1)), v === null ? null : { v })
          if (source) assert.equal(db.calls.length > before ? 'loader' : 'cache', source)
        }
        const through = (v) => w.finish(a.rows.writeThrough(1, () => commit(v)))
        return { w, db, a, b, reader, commit, begin, expectRead, through }
      }

      test('the written value is served without a load, as a copy, until its ttl', async () => {
        const { w, through, expectRead } = await start({ ttl: '1m' })
        const row = await through(1)
        row.v = 'changed by the writer'
        await expectRead(1, 'cache')
        await w.advance(60_000)
        await expectRead(1, 'loader')
      })

      for (const order of [
        [0, 1],
        [1, 0],
      ]) {
        for (const options of [{}, { rowVersion }]) {
          test(`overlapping writers ending ${order} leave no value, ${options.rowVersion ? 'with' : 'without'} versions`, async () => {
            const { a, b, begin, expectRead } = await start(options)
            const writes = [await begin(a), await begin(b)]
            writes[1].commit(1)
            writes[0].commit(2)
            await writes[order[0]].end()
            await expectRead(2, 'loader')
            await writes[order[1]].end()
            await expectRead(2, 'loader')
            await expectRead(2, 'cache')
          })
        }
      }

      test('versions past 2^53 are told apart', async () => {
        const { through, expectRead } = await start({ rowVersion })
        await through(2n ** 63n + 1n)
        await expectRead(2n ** 63n + 1n, 'cache')
        await through(2n ** 63n)
        await expectRead(2n ** 63n, 'loader')
      })

      for (const [name, disturb] of Object.entries({
        'an invalidation': ({ b }) => b.rows.invalidate(1),
        'a plain write': ({ b }) => b.rows.write(1, () => {}),
        'a tag': ({ b }) => b.cache.invalidateTags(['t']),
        'a clear': ({ b }) => b.rows.clear(),
        'a writer that throws': ({ b }) => b.rows.writeThrough(1, assert.fail).catch(() => {}),
        'the loss of the store': async ({ w }) => w.flush(),
        'a slow callback': ({ w }) => w.advance(WRITE_LEASE_MS).then(() => {}),
      })) {
        test(`after ${name}, a value returned late is not cached`, async () => {
          const stage = await start({ rowVersion, tags: () => ['t'] })
          const write = await stage.begin(stage.a)
          write.commit(5)
          stage.commit(6)
          const disturbed = disturb(stage)
          await (name === 'a slow callback' ? disturbed : stage.w.finish(disturbed))
          await write.end()
          await stage.expectRead(6, 'loader')
        })
      }

      test('a rival that commits and dies leaves no older value', async () => {
        const { w, a, b, begin, expectRead } = await start({ rowVersion })
        const [survivor, victim] = [await begin(a), await begin(b)]
        survivor.commit(1)
        victim.commit(2)
        b.kill()
        await survivor.end()
        await expectRead(2)
        await w.advance(GUARD_MS)
        await expectRead(2)
      })

      test('a row deleted and recreated with a lower version is read at once, and cached later', async () => {
        const { w, a, b, begin, through, expectRead } = await start({ rowVersion })
        const slow = await begin(b)
        slow.commit(7)
        await through(null)
        await expectRead(null)
        await through(1)
        await slow.end()
        await expectRead(1)
        await through(2)
        await expectRead(2, 'loader')
        await w.advance(TOMBSTONE_MS)
        await expectRead(2)
        await expectRead(2, 'cache')
        assert.deepEqual(a.errors, [])
      })

      test('a tombstone refuses what a lagging replica gives, "not found" included', async () => {
        const { w, a, commit, expectRead } = await start({ rowVersion, notFoundTtl: '1h' })
        await w.finish(a.rows.invalidate(1, { rowVersion: '2' }))
        for (const v of [null, 1, 2]) {
          commit(v)
          await expectRead(v, 'loader')
        }
        await expectRead(2, 'cache')
      })

      test('a refused row counts as overtaken until the tombstone ends', async () => {
        const { w, a, reader, commit, through, expectRead } = await start({ rowVersion, onOvertaken: 'throw' })
        await through(1)
        await w.finish(a.rows.write(1, () => commit(null)))
        await assert.rejects(w.finish(reader.rows.get(1)), { code: 'OVERTAKEN' })
        await w.advance(TOMBSTONE_MS)
        await expectRead(null)
      })

      test('an evicted tombstone does not let an overtaken load in', async () => {
        const { w, db, a, b, commit, expectRead } = await start({ rowVersion })
        await w.finish(a.rows.invalidate(1))
        const held = db.holdNextLoad()
        const slow = b.rows.get(1)
        await settle()
        commit(1)
        await w.finish(a.rows.invalidate(1, { rowVersion: 1 }))
        w.store.entries.tombstones.clear()
        held.open()
        assert.deepEqual(await w.finish(slow), { v: 0 })
        await expectRead(1, 'loader')
      })

      test('inside another write it only invalidates, since the transaction may roll back', async () => {
        const { w, a, expectRead } = await start()
        await w.finish(a.cache.write(() => a.rows.writeThrough(1, () => ({ v: 'rolled back' }))))
        await expectRead(0, 'loader')
      })

      test('a write to the same id inside it keeps its value out', async () => {
        const { w, a, commit, expectRead } = await start()
        const change = async () => [commit(1), await a.rows.write(1, () => commit(2))][0]
        await w.finish(a.rows.writeThrough(1, change))
        await expectRead(2, 'loader')
      })

      test('with trackWrites it only invalidates', async () => {
        const { through, expectRead } = await start({ trackWrites: true })
        await through(1)
        await expectRead(1, 'loader')
      })

      test('a callback that returns nothing caches nothing', async () => {
        const { w, a, commit, expectRead } = await start({ notFoundTtl: '1h' })
        await w.finish(a.rows.writeThrough(1, () => void commit(1)))
        await expectRead(1, 'loader')
      })

      test('a value that cannot be cached is still returned, and reported', async () => {
        const { w, a, commit, expectRead } = await start({ rowVersion })
        for (const bad of [{ v: 1, method() {} }, { v: -1 }]) {
          assert.equal(await w.finish(a.rows.writeThrough(1, () => commit(1) && bad)), bad)
          await expectRead(1, 'loader')
        }
        assert.deepEqual(
          a.errors.map(({ code }) => code),
          ['BAD_VALUE', 'BAD_VERSION'],
        )
      })

      test('a bad version is refused after the id has been invalidated', async () => {
        const { w, a, commit, expectRead } = await start({ rowVersion })
        commit(1)
        await assert.rejects(w.finish(a.rows.invalidate(1, { rowVersion: 2 ** 53 })), { code: 'BAD_VERSION' })
        await expectRead(1)
      })
    })
  }
}

test('versions sort as numbers, whatever their type', () => {
  const version = fc.oneof(fc.bigInt(0n, 10n ** 39n), fc.bigInt(0n, 200n))
  const sorts = (a, b) => versionText(a) < versionText(`${b}`) === a < b
  fc.assert(fc.property(version, version, sorts), { seed: 1 })
  assert.equal(versionText(new Date(42)), versionText(42))
  for (const bad of [-1, 1.5, '', '1e3', null, new Date(Number.NaN), 10n ** 40n])
    assert.throws(() => versionText(bad), { code: 'BAD_VERSION' })
})
