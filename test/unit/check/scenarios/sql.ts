/** The query cache, on a model of PostgreSQL. `other` is another program, and `admin` does things to the servers. */
import type { Scenario } from '../../../../src/check/scenario.ts'
import type { Setup } from '../sql-model/application.ts'
import { type Script, scripted } from '../sql-model/script.ts'

const ALONE: Setup = { lagMs: 100, store: 'none' }
const REDIS: Setup = { lagMs: 100, store: 'redis' }
const NEAR: Setup = { lagMs: 100, store: 'near' }
const EXACT: Setup = { lagMs: 0, store: 'none' }
const PATIENT: Setup = { lagMs: 1_000, store: 'none' }

const both = (setup: Setup): Script['setups'] => ({ reader: setup, writer: setup })

/** The first read starts the cache, and the second is a miss. */
const WARM = ['reader: get, get']
/** The two have found each other by the second renewal. */
const ACQUAINTED = [...WARM, 'writer: get, get, wait 1200', 'reader: get']
/** Long enough for a near cache to have its lease. */
const OWN_ENTRY = 'reader: get-entry, wait 30, get-entry, get-entry'
const ENTRY = ['reader: get-entry', 'writer: get-entry, wait 1200', OWN_ENTRY]
const THEN_GET = ['reader: get']
const LOSSES: Pick<Script, 'faults' | 'faultKinds'> = {
  faults: 2,
  faultKinds: ['lost-reply', 'late-request', 'lost-message', 'lost-subscription', 'death'],
}

/** A reader that has a copy and checks for every hit, beside something that happens to the log. */
const exact = (...race: string[]): Script => ({
  setups: { reader: EXACT },
  before: WARM,
  race: ['reader: get, get', ...race],
  after: ['reader: get, get, get'],
})

const writeBeside = (setups: Script['setups'], before: string[], get = 'get'): Script => ({
  setups,
  before,
  race: [`reader: ${get}, ${get}`, 'writer: write'],
  after: [`reader: ${get}`, `writer: ${get}`],
})

const SCRIPTS: Readonly<Record<string, Script>> = {
  // The log
  exact: exact('reader: get', 'other: update'),
  'exact-miss': { ...exact('reader: get 2, get 2', 'other: update 2'), after: ['reader: get 2'] },
  'exact-shared-load': exact('reader: get 2', 'reader: get 2', 'other: update 2'),
  'long-transaction': exact('other: begin, update, commit', 'admin: update 2'),
  'failed-check': { ...exact('other: update'), faults: 2, faultKinds: ['lost-reply', 'late-request'] },
  'slow-check': exact('admin: stall reader 1500 log replies', 'other: update', 'reader: wait 1100, get'),
  trim: exact('other: update, trim'),
  dormancy: exact('other: go-dormant, begin, update, commit'),
  'emptied-log': exact('other: update, empty-log, update'),
  'woken-log': {
    ...exact('reader: get'),
    setups: { reader: EXACT, writer: EXACT },
    before: [...WARM, 'other: update, empty-log', 'writer: get'],
  },
  crash: { ...exact('other: update, crash'), after: ['reader: get, wait 200, get, get, get'] },
  'cut-over': {
    setups: { reader: EXACT, writer: EXACT },
    before: [...WARM, 'writer: get', 'admin: cut-over'],
    race: ['reader: rest, get, get, get', 'writer: write'],
    after: ['reader: get, reconnect, get, get', 'other: update', 'reader: get'],
  },
  replica: {
    setups: { reader: ALONE },
    before: [...WARM, `reader: ${Array(4).fill('get-from-replica').join(', ')}`],
    race: ['reader: write, get, get-from-replica, get-from-replica', 'admin: replay'],
    after: [
      'reader: get-from-replica',
      'admin: replay',
      'reader: get-from-replica, get-from-replica, get-from-replica',
    ],
  },
  'other-writer': {
    setups: { reader: ALONE },
    before: [...WARM, 'reader: get', 'admin: wait 200, stall reader 50 log replies'],
    race: ['reader: get, wait 60, get', 'other: update, stall reader 200 log requests'],
    after: ['reader: wait 100, get'],
  },

  // One process's own statements
  'own-write': {
    setups: { reader: ALONE },
    before: WARM,
    race: ['reader: get, get', 'reader: write, get, write-by-function, get'],
  },
  'own-transaction': {
    setups: { reader: ALONE },
    before: [...WARM, 'reader: get-in-transaction'],
    race: ['reader: get-in-transaction, get-in-transaction', 'reader: write-in-transaction, get-in-transaction'],
    ...LOSSES,
  },
  causal: { setups: { reader: ALONE }, before: WARM, race: ['reader: get, lock 2, get', 'other: update'] },

  // The registration
  'new-writer': writeBeside(both(ALONE), WARM),
  'new-writer-faults': { ...writeBeside(both(REDIS), WARM), ...LOSSES },
  'new-writer-longer-lag': writeBeside({ reader: PATIENT, writer: EXACT }, WARM),
  'without-redis': writeBeside(both(ALONE), ACQUAINTED),
  mixed: writeBeside({ reader: REDIS, writer: ALONE }, ACQUAINTED),
  redis: writeBeside(both(REDIS), ACQUAINTED),
  'redis-faults': { ...writeBeside(both(REDIS), ACQUAINTED), ...LOSSES },
  'lapsed-writer': {
    setups: both(ALONE),
    before: [...ACQUAINTED, 'admin: stall writer 3500 process, wait 3499', 'reader: get'],
    race: ['writer: write', 'reader: wait 2, get'],
    after: THEN_GET,
  },
  'late-renewal': {
    setups: both(ALONE),
    before: [
      ...ACQUAINTED,
      'admin: stall writer 1700 log replies, wait 1000, stall writer 9000 log requests, wait 2900',
    ],
    race: ['reader: get', 'writer: write'],
    after: THEN_GET,
  },
  'lapsed-reader': {
    setups: { reader: PATIENT, writer: ALONE },
    before: [
      ...WARM,
      'admin: wait 900, stall reader 2600 log replies, wait 2700',
      'reader: get',
      'admin: stall reader 9000 log requests, wait 500',
    ],
    race: ['reader: get', 'writer: write'],
    after: THEN_GET,
  },
  'expired-reader': {
    setups: both(ALONE),
    before: [...WARM, 'admin: expire-registrations, wait 150'],
    race: ['reader: get', 'writer: write'],
    after: THEN_GET,
  },
  'two-notices': {
    setups: both(REDIS),
    before: [...ACQUAINTED, 'reader: get 2, get 2', 'admin: stall writer 20 messages'],
    race: ['writer: write', 'reader: wait 5, get 2, stall reader 50 messages', 'writer: wait 10, write 2'],
    after: ['reader: get 2'],
  },
  'frozen-reader': {
    setups: both(REDIS),
    before: ACQUAINTED,
    race: ['admin: stall reader 4000 process', 'writer: write, write', 'reader: get, get'],
    after: THEN_GET,
  },
  'deaf-reader': {
    setups: both(REDIS),
    before: [...ACQUAINTED, 'admin: stall reader 9000 messages'],
    race: ['writer: write, write', 'reader: wait 99, get, wait 3, get'],
    after: THEN_GET,
  },
  'unanswered-promise': {
    setups: both(REDIS),
    before: [
      'writer: get, get, wait 200',
      ...WARM,
      'admin: stall writer 1200 messages, wait 1100, stall writer 400 log replies, wait 200',
    ],
    race: ['reader: get', 'writer: write'],
    after: THEN_GET,
  },
  'resting-reader': {
    setups: both(REDIS),
    before: ACQUAINTED,
    race: ['reader: rest, get, get', 'writer: write'],
    after: THEN_GET,
  },
  'resting-writer': {
    setups: both(ALONE),
    before: ACQUAINTED,
    race: ['writer: rest, write', 'reader: get, get'],
    after: THEN_GET,
  },
  'young-epoch': {
    setups: both(ALONE),
    before: [...ACQUAINTED, 'admin: empty-log'],
    race: ['reader: get, get, get', 'writer: write'],
    after: THEN_GET,
  },
  'writer-after-crash': {
    setups: both(ALONE),
    before: [...WARM, 'reader: get', 'admin: crash'],
    race: ['reader: get', 'writer: write'],
    after: THEN_GET,
  },
  'longer-lag-after-crash': {
    setups: { reader: PATIENT, writer: ALONE },
    before: [...ACQUAINTED, 'writer: get, rest', 'reader: get', 'admin: crash'],
    race: ['reader: get', 'writer: reconnect, write'],
    after: THEN_GET,
  },
  'writer-after-cut-over': {
    setups: both(ALONE),
    before: ['writer: get, get', 'admin: cut-over', 'reader: get, get, wait 3100, get, get'],
    race: ['writer: reconnect, write', 'reader: get'],
    after: THEN_GET,
  },
  'late-install': {
    setups: both(ALONE),
    before: ['admin: uninstall', 'writer: write', 'admin: install'],
    race: ['reader: get, get, get', 'writer: write'],
    after: THEN_GET,
  },

  'install-long-ago': {
    setups: both(ALONE),
    before: [
      'admin: uninstall',
      'writer: write',
      'admin: stall writer 9000 log requests, install',
      'reader: get, get, wait 3100, get',
    ],
    race: ['reader: get', 'writer: write'],
    after: THEN_GET,
  },

  // Entries that are built from queries
  entry: writeBeside(both(REDIS), ENTRY, 'get-entry'),
  'entry-near': writeBeside(both(NEAR), ENTRY, 'get-entry'),
  'entry-mixed': {
    ...writeBeside({ reader: NEAR, writer: ALONE }, [OWN_ENTRY], 'get-entry'),
    after: ['reader: get-entry'],
  },
  'entry-faults': {
    ...writeBeside(both(NEAR), ENTRY, 'get-entry'),
    faults: 2,
    faultKinds: ['lost-reply', 'late-request', 'lost-message', 'death', 'eviction', 'flush'],
  },
  'entry-miss': {
    setups: both(REDIS),
    before: [...ENTRY, 'reader: get 2, get 2'],
    race: ['reader: get-entry 2', 'other: update 2', 'writer: lock, get-entry'],
    after: ['writer: wait 100, get-entry 2', 'reader: get-entry 2'],
  },
  'entry-exact': {
    setups: { reader: { ...REDIS, lagMs: 0 } },
    before: ['reader: get-entry, get-entry, get-entry, get'],
    race: ['reader: get', 'reader: get-entry', 'other: update'],
  },
  'entry-trim': {
    setups: { reader: { ...REDIS, lagMs: 0 } },
    before: ['reader: get-entry, get-entry'],
    race: ['reader: get-entry', 'other: update, trim'],
    after: ['reader: get-entry'],
  },
  'entry-own-write': {
    setups: { reader: NEAR },
    before: ['reader: get, get-entry, wait 30, get-entry, get-entry, get'],
    race: ['reader: write, get-entry', 'reader: get'],
  },
  'entry-new-epoch': {
    setups: { reader: { ...REDIS, lagMs: 0 } },
    before: ['reader: get-entry, get-entry', 'other: empty-log, update'],
    race: ['reader: get-entry', 'reader: get, get'],
  },
  'entry-late-reply': {
    setups: { reader: REDIS },
    before: ['reader: get-entry, get-entry, get-entry, get-entry 2, get 2, lock 2, write'],
    race: ['reader: get-entry', 'reader: delay reader 5, get-entry 2, lock 2, get 2'],
  },
  'entry-later-reply': {
    setups: { reader: REDIS },
    before: ['reader: get-entry, get-entry, get-entry, get-entry 2, get 2, write'],
    race: [
      'reader: get-entry',
      'reader: delay reader 90, get-entry 2, update 2, wait 80, get-entry 2, wait 1, get-entry 2',
    ],
  },
  'entry-survey': {
    setups: { reader: REDIS },
    before: ['reader: get-entry, get-entry, wait 3300, get, get, wait 300'],
    race: ['reader: write, get', 'reader: get-entry 2', 'reader: get-entry'],
    after: ['reader: get-entry'],
  },
}

export const SQL: readonly Scenario[] = Object.entries(SCRIPTS).map(([name, script]) => scripted(`sql-${name}`, script))
