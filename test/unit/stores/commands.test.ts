import assert from 'node:assert/strict'
import { readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'

const STORE = 'src/stores/redis'

test('the doctor checks, and the manual lists, every command that a script needs', () => {
  const sources = readdirSync(STORE, { recursive: true }).filter((path) => path.endsWith('.ts'))
  const calls = sources.flatMap((path) => [...readFileSync(join(STORE, path), 'utf8').matchAll(/call\('([A-Z]+)'/g)])
  // The store does without INFO.
  const commands = [...new Set(calls.map(([, name]) => name))].filter((name) => name !== 'INFO')
  assert.ok(commands.includes('HSET'))
  for (const path of ['src/cli/doctor/redis-permissions.ts', 'docs/redis.md']) {
    const text = readFileSync(path, 'utf8')
    const missing = commands.filter((name) => !new RegExp(`['\`]${name}\\b`).test(text))
    assert.deepEqual(missing, [], path)
  }
})
