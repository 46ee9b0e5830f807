import { spawnSync } from 'node:child_process'
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { binOf, entryPoints, ROOT } from '../../support/manifest.ts'

/** A directory whose files can import the packages of the root and of test/packages/integrations. */
export const scratchDir = (): string => mkdtempSync(join(ROOT, 'test/packages/integrations/.scratch-'))

/**
 * Type-checks modules (text by name) and files in one strict run, with the package's published names leading to its
 * source. Returns the errors, each starting with `name:line:column`.
 */
export function typeErrors(modules: Record<string, string>, files: string[] = []): string[] {
  const dir = scratchDir()
  try {
    for (const [name, text] of Object.entries(modules)) {
      mkdirSync(dirname(join(dir, name)), { recursive: true })
      writeFileSync(join(dir, `${name}.ts`), text)
    }
    const compilerOptions = {
      target: 'esnext',
      module: 'nodenext',
      types: ['node'],
      strict: true,
      noEmit: true,
      skipLibCheck: true,
      allowImportingTsExtensions: true,
      experimentalDecorators: true,
      paths: {
        ...Object.fromEntries(entryPoints.map(({ name, source }) => [name, [source]])),
        '@confluentinc/kafka-javascript': [
          join(ROOT, 'test/rig/node_modules/@confluentinc/kafka-javascript/index.d.ts'),
        ],
      },
    }
    const all = [...Object.keys(modules).map((name) => `${name}.ts`), ...files]
    writeFileSync(join(dir, 'tsconfig.json'), JSON.stringify({ compilerOptions, files: all }))
    const tsc = spawnSync(process.execPath, [binOf('typescript'), '--pretty', 'false'], { cwd: dir, encoding: 'utf8' })
    if (tsc.status !== 0 && !/error TS/.test(tsc.stdout)) throw new Error(`tsc failed: ${tsc.stdout}${tsc.stderr}`)
    return tsc.stdout
      .split(/\n(?! )/)
      .filter((error) => error !== '')
      .map((error) => error.replace(/^(.+?)\.ts\((\d+),(\d+)\)/, '$1:$2:$3'))
  } finally {
    rmSync(dir, { recursive: true })
  }
}
