import { parser } from '../../sql/analysis/statement.ts'
import type { Scenario } from '../scenario.ts'
import { CORE, HEADLINE } from './core.ts'
import { FEATURES } from './features.ts'
import { FEEDS } from './feeds.ts'
import { LOCAL } from './local.ts'
import { NEAR } from './near.ts'
import { NESTED } from './nested.ts'
import { SPLIT } from './split.ts'
import { SQL } from './sql.ts'
import { TAGS } from './tags.ts'

export { HEADLINE }

/** The scenarios that hold the library itself to its promises. */
export const SHIPPED: readonly Scenario[] = [
  HEADLINE,
  CORE,
  TAGS,
  NESTED,
  NEAR,
  LOCAL,
  SPLIT,
  FEATURES,
  FEEDS,
  SQL,
].flat()

/** Await it before running any of them, since a schedule may do no real I/O. */
export const prepareShipped = (): Promise<void> => parser.load()
