import { pathToFileURL } from 'node:url'
import { describeError } from './terminal.ts'

/** Imports a user's file, and returns its exports by name. `typeScriptHint` is the advice if a `.ts` file fails. */
export async function importExports(file: string, typeScriptHint: string): Promise<[string, unknown][]> {
  const module = await import(pathToFileURL(file).href).catch((error) => {
    const hint = /\.[cm]?ts$/.test(file) ? ` ${typeScriptHint}` : ''
    throw new Error(`Cannot load ${file}: ${describeError(error).replace(/\.?$/, '.')}${hint}`)
  })
  // A CommonJS module's exports are the members of its default export.
  return [...Object.entries(module), ...Object.entries(Object(module.default))]
}

/** The user's module may have opened connections that only it knows how to close. */
export function exitOnceFlushed(): void {
  process.stdout.write('', () => process.stderr.write('', () => process.exit()))
}
