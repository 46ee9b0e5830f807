import { mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { pathToFileURL } from 'node:url'
import { build, transform } from 'esbuild'
import { borrowedBy, codeAt, marksIn, switchable } from '../../support/marks.ts'

const ROOT = join(import.meta.dirname, '../../..')
const ENTRY = `
  export * from './src/check/index.ts'
  export * from './test/unit/check/scenarios/index.ts'
  export * from './test/unit/check/random-scripts.ts'
  export * from './test/unit/check/random-runs.ts'`

let bundles = 0

/** Writes `entry` and the sources that it imports as one module, with the edits built in. The caller removes it. */
export async function bundle(entry, edits) {
  const unused = new Set(edits)
  const borrowed = new Set()
  const load = ({ path }) => {
    const source = readFileSync(path, 'utf8')
    const marks = path.startsWith(join(ROOT, 'src')) ? marksIn(source) : []
    const marked = edits.filter(({ mark }) => marks.includes(mark))
    for (const edit of marked) unused.delete(edit)
    for (const mark of marked.flatMap(({ replacement }) => borrowedBy(replacement))) borrowed.add(codeAt(source, mark))
    return { loader: 'ts', contents: switchable(source, marked) }
  }
  const options = {
    stdin: { contents: entry, resolveDir: ROOT },
    ...{ bundle: true, platform: 'node', format: 'esm', packages: 'external', logLevel: 'silent', write: false },
    // The package says that it has no side effects, which would drop a test file that is only imported.
    ignoreAnnotations: true,
    plugins: [{ name: 'variants', setup: ({ onLoad }) => onLoad({ filter: /\.ts$/ }, load) }],
  }
  const [{ text }] = (await build(options)).outputFiles
  for (const { name, mark } of unused) throw new Error(`The variant "${name}" needs the mark @${mark}.`)
  await checkScopes(text, [...borrowed])
  const path = join(ROOT, `node_modules/.cache/bundle-${process.pid}-${++bundles}.mjs`)
  mkdirSync(dirname(path), { recursive: true })
  writeFileSync(path, text)
  return path
}

/** Borrowed code that is out of scope would throw, and its variant would seem to be caught. */
async function checkScopes(text, borrowed) {
  const names = (borrowed.join(' ').match(/(?<![\w.#'])[a-z]\w*/g) ?? []).filter((name) => !(name in globalThis))
  if (names.length === 0) return
  // Only a name that nothing declares is replaced.
  const define = Object.fromEntries(
    names.filter((name) => !/^(this|new|await)$/.test(name)).map((name) => [name, `unbound_${name}`]),
  )
  const [, unbound] = /unbound_(\w+)/.exec((await transform(text, { define })).code) ?? []
  if (unbound) throw new Error(`A variant borrows ${unbound} where that is out of scope.`)
}

/** The explorer and the library as one module, which runs about twice as fast as they do through tsx. */
export async function importExplorer(edits = []) {
  const path = await bundle(ENTRY, edits)
  try {
    const explorer = await import(pathToFileURL(path).href)
    await explorer.prepareShipped()
    return explorer
  } finally {
    rmSync(path)
  }
}
