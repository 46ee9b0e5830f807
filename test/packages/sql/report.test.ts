import assert from 'node:assert/strict'
import { mkdtempSync, readFileSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { after, test } from 'node:test'
import { pathToFileURL } from 'node:url'
import { chromium } from 'playwright-core'
import { History } from '../../../src/sql/report/history.ts'
import { totalOf } from '../../../src/sql/statement-stats.ts'
import { startStages, total } from '../../servers/sql/stage.ts'
import { programPath } from '../../support/programs.ts'
import { until } from '../../support/wait.ts'

const stage = await startStages()
const folder = mkdtempSync(join(tmpdir(), 'unstale-report-'))
after(() => rmSync(folder, { recursive: true }))

const MARKUP = '<img src=x onerror=alert(1)></code>&amp;'
const SCHEMA = `
  CREATE TABLE users (id int PRIMARY KEY, name text);
  CREATE TABLE "${MARKUP}" (id int PRIMARY KEY, colour text);
  INSERT INTO users VALUES (1, 'a secret row');
  CREATE FUNCTION shout(text) RETURNS text STABLE LANGUAGE plpgsql AS 'BEGIN RETURN upper($1); END'`

test('the page says what was saved, what passes and why, and what would help, all as text', async (t) => {
  const { driver, client, warm } = await stage(t, SCHEMA)
  const file = join(folder, 'report.html')
  driver.report(file)
  assert.match(readFileSync(file, 'utf8'), /No read has been made/)

  await warm('SELECT name FROM users WHERE id = $1 AND name <> $2', [1, 'a secret parameter'])
  await until(() => readFileSync(file, 'utf8').includes('FROM users'))
  const byColour = `SELECT id FROM "${MARKUP}" WHERE colour = 'a secret literal' /* a secret comment */`
  for (const id of [1, 2, 3]) {
    await warm(byColour)
    await client.query(`INSERT INTO "${MARKUP}" VALUES ($1, 'red')`, [id])
  }
  await warm(byColour)
  const long = `SELECT shout(name), ${Array.from({ length: 30 }, (_, index) => `id AS id${index}`).join(', ')} FROM users`
  await client.query(long)
  driver.report(file)
  assert.doesNotMatch(readFileSync(file, 'utf8'), /secret/)

  const browser = await chromium.launch({ executablePath: programPath('chromium') })
  t.after(() => browser.close())
  const page = await browser.newPage()
  const unexpected = []
  page.on('console', (message) => unexpected.push(message.text()))
  page.on('request', (request) => request.isNavigationRequest() || unexpected.push(request.url()))
  await page.goto(pathToFileURL(file).href)
  const section = (name) => page.getByRole('region', { name })
  const cells = (name, hasText) => section(name).locator('tr', { hasText }).locator('td').allInnerTexts()

  const [hits, reads] = [
    total(driver, 'hits'),
    total(driver, 'hits') + total(driver, 'misses') + total(driver, 'passes'),
  ]
  const [shownReads, shownHits, , , saved] = await page.locator('dd').allInnerTexts()
  assert.deepEqual([shownReads, shownHits], [reads.toLocaleString('en-US'), `${Math.round((100 * hits) / reads)}%`])
  assert.ok(Number.parseFloat(saved) > 0)
  const bars = await page.locator('svg title').allTextContents()
  assert.equal(
    bars.reduce((sum, title) => sum + Number(/(\d+) hits/.exec(title)[1]), 0),
    hits,
  )
  assert.ok((await page.locator('rect.hits').first().boundingBox()).height > 0)

  assert.deepEqual(await cells('invalidated', 'writes'), [`writes to public.${MARKUP}`, '3'])
  assert.equal((await cells('saved the most', 'colour'))[0], `SELECT id FROM "${MARKUP}" WHERE colour = ?`)
  const [statement, reason] = await cells('pass through', 'shout')
  assert.equal(statement.trim(), 'SELECT … FROM users')
  assert.match(reason, /it calls .*shout\(\)/)
  await section('pass through').locator('summary').click()
  assert.equal((await cells('pass through', 'shout'))[0].trim(), long)
  assert.match((await cells('would help', 'shout'))[0], /pureFunctions/)
  assert.equal(await page.locator('img').count(), 0)
  assert.deepEqual(unexpected, [])

  // The advice can be followed as it stands.
  await client.query(await section('would help').locator('code').innerText())
  assert.equal((await client.query("SELECT FROM pg_indexes WHERE indexdef LIKE '%(colour)'")).rowCount, 1)
})

test('a file that cannot be written is refused at once', async (t) => {
  const { driver } = await stage(t, SCHEMA, { install: false })
  assert.throws(() => driver.report(join(folder, 'missing/report.html')), /cannot be written .*ENOENT/)
  assert.throws(() => driver.report(), { code: 'BAD_OPTION' })
})

test('a day of history fits in the chart, and loses no read', () => {
  const history = new History()
  for (let second = 0; second <= 86_400; second++)
    history.add(second * 1000, [{ hits: 3 * second, misses: second, passes: 7 }])
  const { periods } = history
  assert.ok(periods.length >= 60 && periods.length <= 120)
  assert.deepEqual(totalOf(periods), { hits: 3 * 86_400, misses: 86_400, passes: 0 })
  assert.deepEqual(
    periods.map(({ from }) => from),
    [0, ...periods.slice(0, -1).map(({ to }) => to)],
  )
})
