/** The textbook patterns, as participants whose events are atomic. */

/** All that a pattern's events share. Values are version numbers, and the database starts at 0. */
export interface Shared {
  database: number
  replica: number
  /** Undefined while the entry is absent. */
  cache: number | undefined
  generation: number
  /** The newest version that the cache has heard of. */
  newest: number
  acknowledged: number
}

/** What one participant remembers between its events. */
export interface Own {
  value: number
  ticket: number
  mayStore: boolean
}

export interface PatternEvent {
  readonly name: string
  readonly isPossible?: (shared: Shared) => boolean
  /** Returns a remark for the timeline, if there is one. */
  readonly apply: (shared: Shared, own: Own) => string | undefined
}

export interface Pattern {
  readonly name: string
  readonly model: string
  readonly participants: Readonly<Record<string, readonly PatternEvent[]>>
  /** The members of `Shared` that a timeline shows beside the database and the cache. */
  readonly shows?: readonly (keyof Shared)[]
  /** What is wrong at the end of a schedule. Default: the cache holds an older value than the database. */
  readonly flaw?: (shared: Shared) => string | undefined
  /** For a safe pattern: who acts at each step of a schedule worth seeing, and why it is. */
  readonly example?: { readonly order: readonly string[]; readonly point: string }
}

function event(
  name: string,
  apply: (shared: Shared, own: Own) => unknown,
  isPossible: (shared: Shared) => boolean = () => true,
): PatternEvent {
  return {
    name,
    isPossible,
    apply(shared, own) {
      const remark = apply(shared, own)
      return typeof remark === 'string' ? remark : undefined
    },
  }
}

function fillIf(name: string, mayFill: (shared: Shared, own: Own) => boolean): PatternEvent {
  return event(name, (shared, own) => {
    if (!mayFill(shared, own)) return `${own.value} is refused`
    shared.cache = own.value
    shared.newest = Math.max(shared.newest, own.value)
    return `${own.value}`
  })
}

function readFrom(source: 'database' | 'replica'): PatternEvent {
  return event('read', (shared, own) => {
    own.value = shared[source]
    return `${own.value} from the ${source}`
  })
}

function removal(name: string, isPossible?: (shared: Shared) => boolean): PatternEvent {
  return event(
    name,
    (shared) => Object.assign(shared, { cache: undefined, generation: shared.generation + 1 }),
    isPossible,
  )
}

const miss = event(
  'miss',
  ({ generation }, own) => Object.assign(own, { ticket: generation }),
  ({ cache }) => cache === undefined,
)
const read = readFrom('database')
const fill = fillIf('fill', () => true)
const fillByTicket = fillIf('fill', ({ generation }, { ticket }) => ticket === generation)
const fillByVersion = fillIf('fill', ({ newest }, { value }) => value >= newest)
const commit = event('commit', (shared, own) => {
  own.value = ++shared.database
  return `${own.value}`
})
const invalidate = removal('invalidate')
const hasCommitted = ({ database }: Shared): boolean => database > 0

const plainReader = [miss, read, fill]
const ticketReader = [miss, read, fillByTicket]
const versionReader = [miss, read, fillByVersion]
const writer = [commit, invalidate]
const setter = [commit, fillIf('set', () => true)]
const feed = [removal('invalidate', hasCommitted)]

const RACE = ['reader', 'reader', 'writer', 'writer', 'reader']
const REFUSED = 'The write overtakes the load, and the old value is refused.'

export const PATTERNS: readonly Pattern[] = [
  { name: 'cache-aside', model: 'a miss fills unconditionally', participants: { reader: plainReader, writer } },
  {
    name: 'generation',
    model: 'a fill needs the ticket of its miss',
    participants: { reader: ticketReader, writer },
    shows: ['generation'],
    example: {
      order: ['reader', 'writer', 'reader', 'writer', 'reader'],
      point: 'The price of safety: here the fill of a fresh value is refused.',
    },
  },
  {
    name: 'split-check',
    model: 'the ticket is checked, then the value stored',
    participants: {
      reader: [
        miss,
        read,
        event('check', ({ generation }, own) => {
          own.mayStore = own.ticket === generation
          return own.mayStore ? 'passes' : 'fails'
        }),
        fillIf('store', (_, { mayStore }) => mayStore),
      ],
      writer,
    },
    shows: ['generation'],
  },
  {
    name: 'reused-generation',
    model: "an absent entry's generation restarts at 0",
    participants: {
      reader: ticketReader,
      writer: [...writer, event('reset', (shared) => shared.cache ?? Object.assign(shared, { generation: 0 }))],
    },
    shows: ['generation'],
  },
  {
    name: 'cache-aside-two-readers',
    model: 'cache-aside with a second reader',
    participants: { reader: plainReader, 'second reader': plainReader, writer },
  },
  {
    name: 'generation-two-readers',
    model: 'generation with a second reader',
    participants: { reader: ticketReader, 'second reader': ticketReader, writer },
    shows: ['generation'],
    example: {
      order: ['reader', 'reader', 'writer', 'writer', 'second reader', 'second reader', 'second reader', 'reader'],
      point: 'The slow reader cannot overwrite the newer fill.',
    },
  },
  {
    name: 'write-through',
    model: 'two writers commit, then set',
    participants: { writer: setter, 'second writer': setter },
  },
  {
    name: 'versioned',
    model: 'the newest version wins; a write leaves a tombstone',
    participants: {
      reader: versionReader,
      writer: [
        commit,
        event('tombstone', (shared, own) => Object.assign(shared, { cache: undefined, newest: own.value })),
      ],
    },
    shows: ['newest'],
    example: { order: RACE, point: REFUSED },
  },
  {
    name: 'versioned-delete',
    model: 'the newest version wins; a write only deletes',
    participants: {
      reader: versionReader,
      writer: [commit, event('delete', (shared) => Object.assign(shared, { cache: undefined, newest: 0 }))],
    },
    shows: ['newest'],
  },
  {
    name: 'double-delete',
    model: 'a second delete follows after a delay',
    participants: { reader: plainReader, writer: [commit, removal('delete'), removal('delayed delete')] },
  },
  {
    name: 'replica-lag',
    model: 'a lease, and a miss read from a lagging replica',
    participants: {
      reader: [miss, readFrom('replica'), fillByTicket],
      writer,
      replica: [event('replay', (shared) => Object.assign(shared, { replica: shared.database }), hasCommitted)],
    },
    shows: ['replica', 'generation'],
  },
  {
    name: 'cdc',
    model: "a feed invalidates from the database's log",
    participants: { reader: plainReader, writer: [commit], feed },
  },
  {
    name: 'cdc-lease',
    model: 'cdc, and a fill needs a lease',
    participants: { reader: ticketReader, writer: [commit], feed },
    shows: ['generation'],
    example: { order: ['reader', 'reader', 'writer', 'feed', 'reader'], point: REFUSED },
  },
  {
    name: 'write-behind',
    model: 'the cache acknowledges, and flushes later',
    participants: {
      writer: [event('write', (shared) => Object.assign(shared, { cache: 1, acknowledged: 1 }))],
      flusher: [
        event(
          'flush',
          (shared) => Object.assign(shared, { database: shared.cache ?? shared.database }),
          ({ acknowledged }) => acknowledged > 0,
        ),
      ],
      server: [removal('crash')],
    },
    shows: ['acknowledged'],
    flaw: ({ database, acknowledged }) =>
      database < acknowledged
        ? 'A write was acknowledged, and is now in neither the cache nor the database.'
        : undefined,
  },
]
