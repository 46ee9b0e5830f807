import { HEADLINE } from '../../../../src/check/headline.ts'
import type { Scenario } from '../../../../src/check/scenario.ts'
import { parser } from '../../../../src/sql/analysis/statement.ts'
import { CORE } from './core.ts'
import { FEATURES } from './features.ts'
import { FEEDS } from './feeds.ts'
import { LOCAL } from './local.ts'
import { NEAR } from './near.ts'
import { NESTED } from './nested.ts'
import { SPLIT } from './split.ts'
import { SQL } from './sql.ts'
import { TAGS } from './tags.ts'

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
