/**
 * The order that makes a change feed safe, whether it follows PostgreSQL's stream, Debezium or the query cache's log.
 * For each batch of changes:
 *
 * 1. Wait until its commits are visible. A commit reaches the stream before other connections see it, and a reader
 *    that came after an earlier invalidation would hold a valid lease on the old row.
 * 2. Invalidate.
 * 3. Note the position. What lies before it never comes again, so a feed that died in between would lose the change.
 * 4. Advance: let readers know that all that was committed before the batch's end has been through step 2.
 *
 * A fault ends the batch at that step, and its source must deliver the changes again.
 */
import type { Extension, Target } from '../cache/extension.ts'

export interface Batch {
  readonly targets: readonly Target[]
  /** Absent where a change cannot be read before it is visible. */
  untilVisible?(): Promise<unknown>
  /** For a source that cannot ask what is visible: step 2 is repeated after this wait. */
  untilRepeat?: (() => Promise<unknown>) | undefined
  notePosition?(): unknown
  advance?(): unknown
}

export async function follow(extension: Extension, batch: Batch): Promise<void> {
  const { targets, untilRepeat } = batch
  if (targets.length > 0) {
    await /* @until-visible */ batch.untilVisible?.()
    await /* @invalidate-batch */ extension.invalidateCommitted(targets)
    if (untilRepeat) await untilRepeat().then(() => extension.invalidateCommitted(targets))
  }
  await /* @note-position */ batch.notePosition?.()
  await batch.advance?.()
}
