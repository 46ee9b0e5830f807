import { UnstaleError } from '../base/errors.ts'
import type { Core } from '../cache/core.ts'
import type { Policy } from '../read/policy.ts'
import type { Seams, State } from '../read/request.ts'
import { privateTag } from '../tags/names.ts'

/**
 * A rule whose tag is mistyped would invalidate nothing. So until some entry has carried a tag of the rule's pattern,
 * entries depend on one that the feed invalidates with every change to the rule's table.
 */
export function guardRuleTags({ parts }: Core, state: State, { rules }: Policy): Seams['addDependencies'] {
  let unmatched = rules.flatMap(({ tag, name }, index) =>
    tag
      ? {
          name,
          pieces: tag.filter((_, at) => at % 2 === 0),
          watermark: state.feeds[index].watermark,
          isReported: false,
        }
      : [],
  )
  return (_, declared, dependencies) => {
    if (unmatched.length === 0) return
    unmatched = unmatched.filter(({ pieces }) => !declared.some((tag) => fits(tag, pieces)))
    for (const rule of unmatched) {
      dependencies.add(privateTag(rule.watermark))
      if (rule.isReported || declared.length === 0) continue
      rule.isReported = true
      const problem = `No entry of ${JSON.stringify(state.name)} has had a tag that fits its rule ${rule.name}.`
      const remedy =
        'Check its spelling against the tags option. Until one fits, every change to that table invalidates the entries.'
      parts.client.report(new UnstaleError('BAD_TAG', problem, remedy))
    }
  }
}

/** Whether the tag is the pieces with anything between them. */
function fits(tag: string, pieces: readonly string[]): boolean {
  if (pieces.length === 1) return tag === pieces[0]
  const last = pieces[pieces.length - 1]
  let at = tag.startsWith(pieces[0]) ? pieces[0].length : -1
  for (const piece of pieces.slice(1, -1)) {
    const found = at < 0 ? -1 : tag.indexOf(piece, at)
    at = found < 0 ? -1 : found + piece.length
  }
  return at >= 0 && tag.endsWith(last) && tag.length - last.length >= at
}
