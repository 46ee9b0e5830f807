import assert from 'node:assert/strict'
import { test } from 'node:test'
import { serverUrl } from '../../../src/cli/urls.ts'
import { startRedis } from '../../support/redis.ts'
import { unstale } from './operator.ts'

test('doctor reads REDIS_URL, as the other commands do', async (t) => {
  const server = await startRedis()
  t.after(server.stop)
  const { code, stdout } = await unstale(['doctor'], { env: { REDIS_URL: `${server.url} ` } }).done
  assert.equal(code, 0)
  assert.ok(stdout.startsWith(`Redis at ${server.host}:${server.port}`))
})

test('a lone % in a Redis password is refused with the remedy', () => {
  assert.throws(() => serverUrl('redis', 'redis://app:100%@localhost'), /percent-encoded/)
  assert.equal(serverUrl('redis', 'redis://app:100%25@localhost').password, '100%25')
})
