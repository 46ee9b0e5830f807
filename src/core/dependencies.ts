import { badOption } from './checks.ts'

export interface Dependency<_I> {
  readonly table: string
}

export interface Rule {
  /** Equal for equal rules, in every process. */
  readonly name: string
}

export function parseDependencies(value: unknown, owner: string): Rule[] {
  if (!Array.isArray(value)) throw badOption(`dependsOn of ${owner}`, 'an array of rules', value)
  return value.map((rule) => ({ ...rule, name: JSON.stringify(rule) }))
}
