/** Sends the same requests down each lane, in turns, and compares every answer. */
import { setTimeout as sleep } from 'node:timers/promises'
import { type Counts, readsOf, totalOf } from '../../src/sql/statement-stats.ts'
import { range, zipf } from '../harness/numbers.ts'
import type { Lane } from './lane.ts'
import type { Call, Mix } from './mixes.ts'

const CALLERS = 8
/** One is a write, which makes 4%. */
const ROUND = 25
const ROUNDS_IN_TURN = 4
const TIMESTAMP = /\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z/g

/** The write is made alone, so that each read has one right answer. The first read must show its text. */
interface Round {
  readonly text: string
  readonly write: Call
  readonly reads: readonly Call[]
}

export interface Figures {
  /** For each request. */
  readonly serverMs: number
  /** The part of that which the cache's own connections took. */
  readonly followingMs: number
  readonly applicationMs: number
  readonly perSecond: number
  /** For each process. */
  readonly memoryMb: number
  readonly hitRate: number
}

function roundsOf(mix: Mix): () => Round {
  const kind = zipf(mix.reads.length, 1, 9)
  let count = 0
  return () => {
    const text = `Edit number ${++count}.`
    const [write, readBack] = mix.write(text)
    return { text, write, reads: [readBack, ...range(ROUND - 2).map(() => mix.reads[kind()]())] }
  }
}

async function answersTo(lane: Lane, rounds: readonly Round[], rate: number): Promise<{ call: Call; body: string }[]> {
  const startedAt = performance.now()
  const answers: { call: Call; body: string }[] = []
  const ask = async (call: Call, index: number): Promise<void> => {
    const earlyMs = startedAt + (1000 * index) / rate - performance.now()
    if (earlyMs > 0) await sleep(earlyMs)
    const [status, body] = await lane.ask(call, index)
    if (status !== 200 || body.includes('"errors":')) throw new Error(`${call.path} failed with ${status}: ${body}`)
    answers[index] = { call, body }
  }
  for (const { text, write, reads } of rounds) {
    const first = answers.length + 1
    await ask(write, first - 1)
    const queue = reads.entries()
    await Promise.all(
      range(CALLERS).map(async () => {
        for (const [index, read] of queue) await ask(read, first + index)
      }),
    )
    if (!answers[first].body.includes(text)) throw new Error(`${reads[0].path} does not show the write before it.`)
  }
  return answers
}

/** The first lane gives the right answers. The measured requests begin after `onWarm`, at most `rate` a second. */
export async function compare(
  lanes: Lane[],
  mix: Mix,
  requests: number,
  rate: number,
  onWarm: () => unknown,
): Promise<Figures[]> {
  const nextRound = roundsOf(mix)
  const startedAt = Date.now()
  // Each lane makes a write at a time of its own.
  const timeless = (body: string) => body.replace(TIMESTAMP, (time) => (Date.parse(time) >= startedAt ? 'now' : time))

  async function drive(count: number, rate = Infinity) {
    const used = lanes.map(() => ({ serverMs: 0, followingMs: 0, applicationMs: 0, elapsedMs: 0 }))
    const turns = Math.ceil(count / ROUND / ROUNDS_IN_TURN)
    for (let turn = 0; turn < turns; turn++) {
      const rounds = range(ROUNDS_IN_TURN).map(nextRound)
      let expected: string[] | undefined
      for (const [index, lane] of lanes.entries()) {
        const before = lane.usage()
        const answers = await answersTo(lane, rounds, rate)
        const after = lane.usage()
        for (const key of ['serverMs', 'followingMs', 'applicationMs', 'elapsedMs'] as const)
          used[index][key] += after[key] - before[key]
        const bodies = answers.map(({ body }) => timeless(body))
        expected ??= bodies
        const at = bodies.findIndex((body, position) => body !== expected?.[position])
        if (at >= 0) throw new Error(`The answers to ${answers[at].call.path} differ:\n${expected[at]}\n${bodies[at]}`)
      }
    }
    return { used, sent: turns * ROUNDS_IN_TURN * ROUND }
  }

  const counts = (): Promise<Counts[]> => Promise.all(lanes.map(async (lane) => totalOf(await lane.statements())))
  await drive((lanes[0].processes * requests) / 2)
  await Promise.all(lanes.map((lane) => lane.findFollowers()))
  await onWarm()
  const before = await counts()
  const { used, sent } = await drive(requests, rate)
  const after = await counts()
  return lanes.map((lane, index) => ({
    serverMs: used[index].serverMs / sent,
    followingMs: used[index].followingMs / sent,
    applicationMs: used[index].applicationMs / sent,
    perSecond: (1000 * sent) / used[index].elapsedMs,
    memoryMb: lane.memoryMb(),
    hitRate: (after[index].hits - before[index].hits) / (readsOf(after[index]) - readsOf(before[index])),
  }))
}
