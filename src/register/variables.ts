/** Reads the `UNSTALE_*` variables. An error names the variable but not its value, which may hold a password. */
import { checkName } from '../base/checks.ts'
import { UnstaleError } from '../base/errors.ts'
import type { QueryCacheOptions } from '../sql/api.ts'
import { parseSettings } from '../sql/options.ts'

/** What the variables set. */
interface Variables {
  prefix?: string
  redisUrl?: string
  report?: string
  options: QueryCacheOptions
}

interface Variable {
  readonly expected: string
  /** Throws if the text is not valid. */
  read(text: string): Partial<Variables>
}

const list = (text: string): string[] => text.split(',').filter((name) => name.trim() !== '')

/** A variable that stands for an option of the query cache, and is checked as that option is. */
function option(expected: string, optionsOf: (text: string) => QueryCacheOptions): Variable {
  return {
    expected,
    read(text) {
      const options = optionsOf(text.trim())
      parseSettings(undefined, options, 'register')
      return { options }
    },
  }
}

const VARIABLES: Record<string, Variable> = {
  UNSTALE_PREFIX: {
    expected: 'the prefix that the triggers were installed with',
    read: (text) => ({ prefix: checkName(text, 'The prefix') }),
  },
  UNSTALE_MAX_LAG: option('a duration such as 100ms, or 0', (text) => ({
    maxLag: /^[\d.]+$/.test(text) ? Number(text) : text,
  })),
  UNSTALE_MEMORY_MB: option('a number of megabytes above zero', (text) => ({
    near: { maxBytes: Number(text) * 2 ** 20 },
  })),
  UNSTALE_EXCLUDE: option('names of tables, with commas between them', (text) => ({ exclude: list(text) })),
  UNSTALE_PURE_FUNCTIONS: option('names of functions, with commas between them', (text) => ({
    pureFunctions: list(text),
  })),
  UNSTALE_REDIS_URL: {
    expected: 'a redis:// or rediss:// URL',
    read(redisUrl) {
      if (!/^rediss?:$/.test(new URL(redisUrl).protocol)) throw new TypeError('It has another protocol.')
      return { redisUrl }
    },
  },
  UNSTALE_PRIMARY: option('a postgres:// URL', (primary) => ({ primary })),
  UNSTALE_REPORT: { expected: 'the path of a file', read: (report) => ({ report }) },
}

/** A misspelt variable is refused, since its default may be wrong for this program. */
function readVariable(name: string, text: string): Partial<Variables> {
  const variable = VARIABLES[name]
  if (!variable)
    throw new UnstaleError('BAD_OPTION', `${name} is not known.`, `Use ${Object.keys(VARIABLES).join(', ')}.`)
  try {
    return variable.read(text)
  } catch {
    throw new UnstaleError('BAD_OPTION', `${name} is not valid.`, `Set it to ${variable.expected}.`)
  }
}

/** An empty variable counts as unset. */
export function readVariables(env: NodeJS.ProcessEnv): Variables {
  const variables: Variables = { options: {} }
  for (const [name, text] of Object.entries(env)) {
    if (!name.startsWith('UNSTALE_') || !text) continue
    const { options, ...others } = readVariable(name, text)
    Object.assign(variables, others)
    Object.assign(variables.options, options)
  }
  return variables
}
