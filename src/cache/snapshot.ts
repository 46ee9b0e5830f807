import { generationName, TAG_PREFIX } from '../contract/layout.ts'
import type { State } from '../read/request.ts'
import { newCheck } from '../tags/fence.ts'
import { tagName } from '../tags/names.ts'
import { type Core, mayStore } from './core.ts'
import type { Snapshot } from './extension.ts'

/** A check gives a tag a version, which nothing may come to depend on. */
const KEEP_MS = 1_000

export async function takeSnapshot(core: Core, state: State): Promise<Snapshot> {
  const { client, fence } = core.parts
  if (!mayStore(core, state) || (!client.layout && !(await client.tryToPrepare()))) return { holds: async () => false }
  await fence.refresh()
  const positions = fence.snapshot
  const checkOf = (tag: string, keepMs: number) => newCheck(tag, keepMs, positions[client.partitionOf(tag)])
  return {
    async holds(tags) {
      // A clear reaches every partition, so any one shows it.
      const generations = [state.generation(0), generationName(TAG_PREFIX, 0)]
      const checks = [
        ...generations.map((tag) => checkOf(tag, Number.POSITIVE_INFINITY)),
        ...tags.map((tag) => checkOf(tagName(tag, undefined), KEEP_MS)),
      ]
      await fence.check(checks)
      return checks.every(({ since, version }) => since && version)
    },
  }
}
