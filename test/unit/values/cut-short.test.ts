import assert from 'node:assert/strict'
import { test } from 'node:test'
import { Names, readNames, writeHeader } from '../../../src/codec/entry.ts'
import { readPosition } from '../../../src/stores/redis/format.ts'
import { deliver } from '../../../src/stores/redis/notices.ts'

const cutsOf = (bytes) => Array.from(bytes.keys(), (length) => bytes.subarray(0, length))

test('an entry that ends before its value has no names, whether or not they were expected', () => {
  const names = new Names(['#tone', '#ttwo'], [])
  const data = Buffer.alloc(names.valueAt)
  writeHeader(data, { ttlMs: 1, askedTtlMs: 1, windowMs: 0, generation: 1, isWrittenThrough: false }, names)
  assert.deepEqual(readNames(data).tags, names.tags)
  for (const cut of cutsOf(data)) assert.deepEqual([readNames(cut), readNames(cut, names)], [undefined, undefined])
})

test('a notice that is cut short is ignored', () => {
  const receipt = Buffer.concat([Buffer.of(40, 0, 0, 0), Buffer.alloc(40)])
  const message = Buffer.concat([Buffer.from('Na_____writer_'), receipt, Buffer.from('["rows#1","="]')])
  const heard = []
  for (const bytes of [...cutsOf(message), message]) deliver(bytes, { onNotice: ({ tags }) => heard.push(tags) })
  assert.deepEqual(heard, [['rows#1']])
})

test("a log's state that is cut short has no position", () => {
  const state = Buffer.concat([Buffer.from('0123abcd'), Buffer.alloc(16)])
  assert.deepEqual(readPosition(state, '0123abcd'), { epoch: 0, at: 0 })
  for (const cut of cutsOf(state)) assert.equal(readPosition(cut, '0123abcd'), undefined)
})
