import { isOutage } from '../base/database-errors.ts'
import { kindOf, UnstaleError } from '../base/errors.ts'
import { idText } from '../base/ids.ts'
import { scoped } from '../base/scope.ts'
import { foldUuids } from '../base/uuids.ts'
import type { Load } from './loads.ts'

/** The values that `loadMany` returned, in the order of its loads. */
export function inOrder(loads: readonly Load[], result: unknown): unknown[] {
  const { policy, state, scope } = loads[0].first
  const refuse = (problem: string, remedy: string): UnstaleError =>
    new UnstaleError('BAD_LOADER_RESULT', `loadMany of ${JSON.stringify(state.name)} returned ${problem}.`, remedy)
  if (Object.prototype.toString.call(result) !== '[object Map]') {
    throw refuse(kindOf(result), 'Return a Map from id to value: new Map(rows.map((row) => [row.id, row])).')
  }
  const positions = new Map(loads.map((load, position) => [load.first.idText, position]))
  const values = new Array<unknown>(loads.length)
  const spellingsOf = (text: string): number[] =>
    loads.flatMap(({ first }, position) => (foldUuids(first.idText) === foldUuids(text) ? position : []))
  for (const [id, value] of result as Map<unknown, unknown>) {
    const text = scoped(scope, idText(id))
    const position =
      positions.get(text) ?? (policy.normalize && positions.get(scoped(scope, idText(policy.normalize(id)))))
    const found = position === undefined ? spellingsOf(text) : [position]
    if (found.length === 0) {
      const remedy =
        'Key the Map by the ids it was given. If the database spells them otherwise, normalise them with key.'
      throw refuse('an id that was not asked for', remedy)
    }
    for (const each of found) values[each] = value
  }
  return values
}

/** Whether a call for several callers may have failed through one caller's id, so that its halves are worth trying. */
export function mayBeOneIdsFault(loads: readonly Load[], error: unknown): boolean {
  if (loads.length < 2 || isOutage(error)) return false
  const callers = new Set(loads.flatMap(({ everyone }) => everyone.map(({ caller }) => caller)))
  callers.delete(undefined)
  return callers.size > 1
}
