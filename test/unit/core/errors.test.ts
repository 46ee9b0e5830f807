import assert from 'node:assert/strict'
import { test } from 'node:test'
import { createCache, memoryStore, UnstaleError } from '../../../src/index.ts'

const cache = (options) => createCache({ store: memoryStore(), ...options })
const load = (id) => id
const rows = (options, name = 'rows') => cache().define(name, { load, ttl: '1m', ...options })

for (const [call, code, message] of [
  [() => createCache(), 'BAD_OPTION', /createCache is undefined\. Pass an object of options: store, /],
  [() => createCache({}), 'BAD_OPTION', /store is undefined\. Pass redisStore\(client\)/],
  [() => cache({ store: 'redis://:hunter2@host' }), 'BAD_OPTION', /^store is a string\. Pass redisStore[^@]*$/],
  [() => cache({ prefx: 'a' }), 'BAD_OPTION', /no option "prefx"\. Use store, prefix/],
  [() => cache({ prefix: '' }), 'BAD_OPTION', /prefix is an empty string/],
  [() => cache({ storeTimeout: 'soon' }), 'BAD_OPTION', /storeTimeout/],
  [() => cache({ maxConcurrentLoads: 0 }), 'BAD_OPTION', /maxConcurrentLoads is 0\. Pass a whole number of at least 1/],
  [() => cache({ whenDown: 'ignore' }), 'BAD_OPTION', /whenDown.*one of "reject", "proceed"/],
  [() => cache({ onError: 'log' }), 'BAD_OPTION', /onError is a string\. Pass a function/],
  [() => memoryStore({ maxBytes: -1 }), 'BAD_OPTION', /maxBytes of memoryStore is -1/],
  [() => rows({}, ''), 'BAD_OPTION', /name of a collection/],
  [() => rows({ load: undefined }), 'BAD_OPTION', /"rows" has no loader\. Pass load, loadMany or both/],
  [() => rows({ ttl: undefined }), 'BAD_OPTION', /ttl of collection "rows"/],
  [() => rows({ ttl: -1 }), 'BAD_OPTION', /ttl of collection "rows"/],
  [() => rows({ tags: ['a'] }), 'BAD_OPTION', /tags of collection "rows" is an array\. Pass a function/],
  [() => rows({ near: 'yes' }), 'BAD_OPTION', /near.*true, false or \{ maxBytes \}/],
  [() => rows({ near: { max: 5 } }), 'BAD_OPTION', /no option "max"\. Use maxBytes/],
  [() => rows({}, '(keys)'), 'BAD_OPTION', /library's own/],
  [() => rows().get(undefined), 'BAD_ID', /undefined/],
  [() => rows().get(null), 'BAD_ID', /null/],
  [() => rows().invalidate(Number.NaN), 'BAD_ID', /NaN/],
  [() => rows().getMany('abc'), 'BAD_ID', /must be a list, but a string arrived\. Pass an array/],
  [() => rows().get(1, new AbortController().signal), 'BAD_OPTION', /Pass { signal }/],
  [() => rows().getMany([1], new AbortController().signal), 'BAD_OPTION', /Pass { signal }/],
  [() => rows().get(1, { signal: new AbortController() }), 'BAD_OPTION', /Pass an AbortSignal/],
  [() => rows().write(1, Promise.resolve()), 'BAD_OPTION', /callback of write is a promise\. Pass a function/],
  [() => cache().write((write) => write.guard(rows(), 1)), 'BAD_OPTION', /one that this cache defined/],
  [() => cache().invalidateTags('org:1'), 'BAD_TAG', /must be a list/],
  [() => cache().invalidateTags([7]), 'BAD_TAG', /A tag is a number/],
  [() => cache().getOrLoad('key', load), 'BAD_OPTION', /ttl of getOrLoad/],
  [() => cache().getOrLoad('key', 'value', { ttl: 1 }), 'BAD_OPTION', /loader of getOrLoad is a string/],
]) {
  test(`${String(call).replace(/^\(\) ?=> ?/, '')} is refused with its cause and a remedy`, async () => {
    await assert.rejects(
      async () => call(),
      (error) => {
        assert.ok(error instanceof UnstaleError && error.remedy)
        assert.equal(error.code, code)
        assert.match(error.message, message)
        return true
      },
    )
  })
}
