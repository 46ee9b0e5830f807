import type { RedisServer } from '../../test/support/redis.ts'

export interface Settings {
  readonly rounds: number
  /** Of one library's turn in one round. */
  readonly durationMs: number
  /** Empty for all. */
  readonly libraries: readonly string[]
  /** The client under unstale. */
  readonly client: 'ioredis' | 'redis'
  readonly profile: boolean
}

export interface Figure {
  readonly label: string
  readonly unit: string
  readonly samples: readonly number[]
  /** Why its answers were wrong, in which case it scores zero. */
  readonly wrong?: string
}

export interface Comparison {
  readonly label: string
  readonly value: number
  readonly unit: string
  readonly atLeast?: number
  readonly atMost?: number
}

export interface Outcome {
  readonly figures: Figure[]
  readonly comparisons: Comparison[]
}

/** Each module in `cases/` exports one, or an array of them, as its default. */
export interface Case {
  readonly name: string
  readonly title: string
  /** Otherwise `--profile` covers the main process for the whole case. */
  readonly profilesItself?: boolean
  /** `redis` is new and empty. Throws if unstale gives a wrong answer. */
  run(redis: RedisServer, settings: Settings): Promise<Outcome>
}
