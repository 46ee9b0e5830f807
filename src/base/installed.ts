import { createRequire } from 'node:module'
import { resolve } from 'node:path'

function isOlder(load: NodeJS.Require, name: string, major: number): boolean {
  try {
    return Number.parseInt(load(`${name}/package.json`).version, 10) < major
  } catch {
    return false // The old versions do not hide their manifests.
  }
}

/** The first of `names` that one of `files` can load, and whose major version is no less than its entry in `oldest`. */
export function findPackage<Name extends string>(
  names: readonly Name[],
  files: readonly string[],
  oldest: Partial<Record<NoInfer<Name>, number>> = {},
): { name: Name; file: string } | undefined {
  for (const from of files) {
    for (const name of names) {
      try {
        const load = createRequire(resolve(from))
        const [file, major] = [load.resolve(name), oldest[name]]
        if (major === undefined || !isOlder(load, name, major)) return { name, file }
      } catch {
        // It is not there.
      }
    }
  }
  return undefined
}
