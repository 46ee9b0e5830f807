import assert from 'node:assert/strict'
import { execFile } from 'node:child_process'
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { after, test } from 'node:test'
import { pathToFileURL } from 'node:url'
import { chromium } from 'playwright-core'
import { racePicture } from '../../../scripts/race-picture.ts'
import { programPath } from '../../support/programs.ts'

const APPS = join(import.meta.dirname, '../../unit/check/apps.ts')
const directory = mkdtempSync(join(tmpdir(), 'unstale-check-'))
after(() => rmSync(directory, { recursive: true }))

function run(...args) {
  const main = join(import.meta.dirname, '../../../src/cli/main.ts')
  return new Promise((resolve) =>
    execFile(process.execPath, ['--import', 'tsx', main, 'check', ...args], (error, stdout, stderr) =>
      resolve({ code: error?.code ?? 0, stdout, stderr }),
    ),
  )
}

const events = ({ timeline }) => timeline.steps.map(({ text }) => text.split(' ')[0]).join(' ')

test('the catalogue shows what each pattern is known for', async () => {
  const { code, stdout } = await run('--json', '--time-limit', '200s')
  assert.equal(code, 0)
  const results = Object.fromEntries(JSON.parse(stdout).results.map((result) => [result.name, result]))
  const named = (verdict) => Object.keys(results).filter((name) => results[name].verdict === verdict)
  assert.deepEqual(named('holds'), ['generation', 'generation-two-readers', 'versioned', 'cdc-lease', 'unstale'])
  assert.equal(named('violated').length, 10)
  const { 'cache-aside': aside, generation } = results
  assert.deepEqual([aside.schedules, aside.stale, events(aside)], [10, 1, 'miss read commit invalidate fill'])
  assert.deepEqual(
    [generation.schedules, generation.stale, events(generation)],
    [10, 0, 'miss commit read invalidate fill'],
  )
  assert.equal(generation.timeline.steps[4].text, 'fill 1 is refused')
  assert.equal(events(results['double-delete']), 'miss read commit delete delayed fill')
  assert.equal(events(results['write-behind']), 'write crash flush')
  assert.deepEqual(results.unstale.seen, ['hit', 'refused fill', 'shared load'])
})

test('a pattern prints each event with the database and the cache after it', async () => {
  const { code, stdout } = await run('cache-aside')
  assert.equal(code, 0)
  assert.match(stdout, /10 schedules, 1 stale/)
  assert.match(stdout, /^4 +writer +invalidate +1 +empty\n5 +reader +fill 0 +1 +0 +<- wrong$/m)
})

test("a file's exit code follows its verdicts", async () => {
  const [all, cutShort, missing] = await Promise.all([
    run(APPS, '--max-runs', '300'),
    run(APPS, '--scenario', 'guarded', '--max-runs', '2', '--random-runs', '2'),
    run('cache-asid'),
  ])
  assert.deepEqual([all.code, cutShort.code, missing.code], [1, 2, 3])
  assert.match(all.stdout, /^guarded: holds within these bounds$/m)
  assert.match(missing.stderr, /cache-asid is neither a file nor a pattern. The patterns are cache-aside, /)
  const [, replay] = /Replay: (\S+)/.exec(all.stdout)
  const replayed = await run(APPS, '--scenario', 'cache-aside by hand', '--replay', replay, '--json')
  assert.deepEqual([replayed.code, JSON.parse(replayed.stdout).violation.replay], [1, replay])
})

test('a CommonJS scenario may log', async () => {
  const module = join(directory, 'logs.cjs')
  writeFileSync(
    module,
    "module.exports = { name: 'logs', app: () => ({ reads: { get: () => console.error('read') } }) }",
  )
  const { code, stderr } = await run(module)
  assert.deepEqual([code, stderr.slice(0, 5)], [0, 'read\n'])
})

test('the page steps through a schedule, switches pattern, and keeps text as text', async (t) => {
  const markup = '</script><img src=x onerror="document.title=1"><!--'
  const [patterns, own, module] = ['patterns.html', 'own.html', 'own.mjs'].map((name) => join(directory, name))
  writeFileSync(
    module,
    `import { cacheAside } from ${JSON.stringify(pathToFileURL(APPS))}
    const markup = ${JSON.stringify(markup)}
    export default { ...cacheAside, name: markup, rows: { 'user:1': markup }, processes: { [markup]: ['getUser', 'rename'] } }`,
  )
  await Promise.all([run('split-check', '--html', patterns), run(module, '--html', own)])
  const browser = await chromium.launch({ executablePath: programPath('chromium') })
  t.after(() => browser.close())
  const page = await browser.newPage()
  const unexpected = []
  page.on('pageerror', (error) => unexpected.push(error))
  page.on('request', (request) => request.isNavigationRequest() || unexpected.push(request.url()))

  await page.goto(pathToFileURL(patterns).href)
  assert.equal(await page.getByRole('combobox').inputValue(), 'split-check')
  await page.getByRole('combobox').selectOption('cache-aside')
  assert.deepEqual(await page.locator('th').allTextContents(), ['', 'reader', 'writer', 'database', 'cache'])
  assert.deepEqual(await page.locator('.stale td').allTextContents(), ['stale', 'fill 0', '', '1', '0'])
  await page.getByRole('button', { name: 'Back' }).click()
  await page.keyboard.press('ArrowLeft')
  assert.equal(await page.locator('[aria-current] span').textContent(), 'commit 1')
  assert.equal(await page.locator('.later').count(), 2)

  await page.goto(pathToFileURL(own).href)
  assert.equal(await page.locator('option').textContent(), markup)
  assert.equal(await page.locator('th').nth(1).textContent(), markup)
  assert.equal(await page.locator('img').count(), 0)
  assert.deepEqual(unexpected, [])
})

test("the README's picture is the explorer's own schedule", async () => {
  assert.equal(readFileSync(join(import.meta.dirname, '../../../docs/race.svg'), 'utf8'), await racePicture())
})
