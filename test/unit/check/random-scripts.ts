// Scenarios of the query cache that nobody wrote: several seconds of calls, stalls and faults, drawn from a seed.
import { seededRandom } from '../../../src/check/search.ts'
import { scripted } from './sql-model/script.ts'

/** Around `maxLag`, the time between renewals, and the life of a registration. */
const TIMES = [1, 20, 75, 99, 101, 300, 900, 1000, 1100, 1999, 2900, 3000, 3100]
const STALLS = ['process', 'process', 'messages', 'log requests', 'log replies', 'pool replies', 'cache requests']
const UPSETS = ['trim', 'go-dormant', 'empty-log', 'crash', 'uninstall, wait 20, install']

export function randomScript(seed) {
  const random = seededRandom(Math.imul(seed, 0x85ebca6b))
  const pick = (items) => items[Math.floor(random() * items.length)]
  const some = (count, make) => Array.from({ length: count }, make)
  const names = ['a', 'b', 'c'].slice(0, pick([1, 2, 2, 2, 3]))
  // A writer that cannot find out about the others takes their maxLag for its own, or for the default.
  const lags = pick([[100], [100], [1000], [0, 100], [0, 20, 100]])
  const stores = pick([['none'], ['redis'], ['redis', 'near'], ['none', 'redis', 'near']])
  const setups = Object.fromEntries(names.map((name) => [name, { lagMs: pick(lags), store: pick(stores) }]))

  const reads = (name) => [
    'get',
    'get',
    'get-in-transaction',
    ...some(3, () => (setups[name].store === 'none' ? 'get' : 'get-entry')),
  ]
  const step = (name) => {
    const verb = pick([...reads(name), ...reads(name), 'write', 'write', 'write-in-transaction', 'lock'])
    return pick([...some(20, () => `${verb} ${pick([1, 1, 1, 2])}`), 'rest', 'reconnect'])
  }
  const stall = () => `stall ${pick(names)} ${pick(TIMES)} ${pick(STALLS)}`
  const upset = () =>
    pick([
      stall(),
      stall(),
      stall(),
      `delay ${pick(names)} ${pick(TIMES)}`,
      pick(UPSETS),
      `update ${pick([1, 2])}`,
      pick(['begin, update', 'commit']),
    ])
  // Callers meet only if they wake at the same moment, so they share their pauses.
  const pauses = some(7, () => `wait ${pick(TIMES)}`)
  const caller = (name, make, from = 0) =>
    `${name}: ${pauses.map((pause, round) => [pause, ...some(round < from ? 0 : pick([0, 1, 2, 3]), make)].join(', ')).join(', ')}`
  const script = {
    setups,
    race: [
      ...names.flatMap((name) => {
        const from = pick([0, 0, 0, 3, 5])
        return some(2, () => caller(name, () => step(name), from))
      }),
      caller('admin', upset),
    ],
    after: names.map((name) => `${name}: ${reads(name).at(-1)}, get`),
    faults: pick([0, 0, 2]),
    faultKinds: ['lost-reply', 'late-request', 'lost-message', 'lost-subscription', 'eviction', 'flush', 'death'],
  }
  return { script, scenario: scripted(`sql-random-${seed}`, script) }
}
