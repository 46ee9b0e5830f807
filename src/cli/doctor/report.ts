import { counted, paint, printable } from '../terminal.ts'
import type { Finding, ServerReport } from './findings.ts'

export interface Diagnosis {
  readonly passed: boolean
  readonly problems: number
  readonly warnings: number
  readonly servers: readonly ServerReport[]
}

const COLORS = { ok: 'green', warning: 'yellow', problem: 'red' } as const
const LEVEL_WIDTH = 9
const CHECK_WIDTH = 18

export function diagnose(servers: readonly ServerReport[], isStrict: boolean): Diagnosis {
  const levels = servers.flatMap(({ findings }) => findings.map(({ level }) => level))
  const [problems, warnings] = ['problem', 'warning'].map((wanted) => levels.filter((level) => level === wanted).length)
  return { passed: problems === 0 && !(isStrict && warnings > 0), problems, warnings, servers }
}

export function formatDiagnosis({ servers, problems, warnings }: Diagnosis): string {
  const sections = servers.map(({ server, address, findings }) =>
    [paint('bold', `${server} at ${printable(address)}`), ...findings.flatMap(linesOf)].join('\n'),
  )
  return [...sections, `${counted(problems, 'problem')}, ${counted(warnings, 'warning')}.`].join('\n\n')
}

function linesOf({ level, check, message, remedy }: Finding): string[] {
  const head = `  ${paint(COLORS[level], level.padEnd(LEVEL_WIDTH))}${check.padEnd(CHECK_WIDTH)}${printable(message)}`
  const indented = (line: string, index: number): string =>
    (index === 0 ? 'fix: ' : '').padStart(2 + LEVEL_WIDTH + CHECK_WIDTH) + printable(line)
  return [head, ...(remedy?.split('\n').map(indented) ?? [])]
}
