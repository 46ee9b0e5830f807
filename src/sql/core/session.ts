/** All of a connection's state that can change what a statement returns. It never changes; `with` gives another. */
import { pathOf } from '../analysis/facts.ts'
import type { Asker } from '../analysis/findings.ts'
import type { Plan } from '../analysis/plan.ts'
import { type Assignment, KEYED_SETTINGS } from '../analysis/settings.ts'
import { digest } from '../names.ts'
import type { WalPosition } from './server.ts'

export interface SessionState {
  readonly identity: string
  readonly login: string
  readonly role: string
  /** The role was exempt from the policies of the table that the server was asked about. */
  readonly bypasses?: boolean
  /** The keyed settings, the isolation level, and those with a dot in their names that were asked for. */
  readonly settings: ReadonlyMap<string, string | null>
  readonly isReplica: boolean
  /** How far a replica has replayed, if it was asked. */
  readonly wal?: WalPosition | undefined
  /** Why nothing is cached for it. */
  readonly obstacle: string | undefined
}

export class Session implements Asker {
  readonly state: SessionState
  readonly role: string
  readonly isUtc: boolean
  /** Each statement of a transaction then sees what has committed before it, as one outside a transaction does. */
  readonly readsCommitted: boolean
  /** Equal for sessions that get equal plans. */
  readonly key: string
  /** Those of its keyed settings that are spelled as the application set them, and not as the server shows them. */
  readonly #assigned: readonly Assignment[]

  constructor(state: SessionState, assigned: readonly Assignment[] = []) {
    const { identity, login, role, settings, obstacle } = state
    this.state = state
    this.role = role
    this.isUtc = /^(Etc\/)?(UTC|GMT)$/.test(settings.get('timezone') ?? '')
    this.readsCommitted = /^read (un)?committed$/.test(settings.get('transaction_isolation') ?? '')
    this.key = digest(
      JSON.stringify([identity, login, role, obstacle, KEYED_SETTINGS.map((name) => settings.get(name))]),
    )
    this.#assigned = assigned
  }

  get path(): readonly string[] {
    return pathOf(this.state.settings.get('search_path') ?? '', this.role)
  }

  /** Those of the settings that it knows which have a dot in their names. */
  get dottedNames(): string[] {
    return [...this.state.settings.keys()].filter((name) => name.includes('.'))
  }

  /** The values of the settings that the plan reads. Undefined if one of them has not been asked for. */
  settingsFor({ settings: names }: Plan): string | undefined {
    if (names.length === 0) return ''
    const { settings } = this.state
    if (names === 'all')
      return digest(JSON.stringify([...settings].filter(([name, value]) => value && name.includes('.')).sort()))
    return names.every((name) => settings.has(name))
      ? digest(JSON.stringify(names.map((name) => settings.get(name))))
      : undefined
  }

  with(assignments: readonly Assignment[]): Session {
    if (assignments.length === 0) return this
    const { login } = this.state
    const settings = new Map([...this.state.settings, ...assignments])
    const role = assignments.findLast(([name]) => name === 'role')?.[1].replace(/^none$/, () => login) ?? this.role
    const assigned = assignments.filter(([name]) => name === 'search_path' || name === 'timezone')
    return new Session({ ...this.state, role, settings }, [...this.#assigned, ...assigned])
  }

  /** Whether the session in which the server ran a statement gives it the result that this one would. */
  agreesWith(actual: Session, plan: Plan): boolean {
    // No survey would show an exemption that is taken back before the next.
    if (actual.state.bypasses) return false
    const respelled = actual.with(this.#assigned)
    return respelled.key === this.key && respelled.settingsFor(plan) === this.settingsFor(plan)
  }
}
