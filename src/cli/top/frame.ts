import ms from 'ms'
import { NO_FEED_MS } from '../../features/feed-gate.ts'
import { readsOf } from '../../sql/statement-stats.ts'
import { formatId } from '../ids.ts'
import { shortShape } from '../sql/statements.ts'
import { counted, paint, printable } from '../terminal.ts'
import type { CollectionView, FleetView } from './rates.ts'

export interface Size {
  readonly columns: number
  readonly rows: number
}

interface Column {
  readonly title: string
  /** Wide enough for the usual, so that columns stay put between frames. */
  readonly width: number
  text(view: CollectionView): string
  isAlarming?(view: CollectionView): boolean
}

const NONE = '-'
const GAP = '  '
const MAX_NAME_WIDTH = 24
const NOBODY = 'No process has answered. A process reports only while it reads from Redis or holds a near lease.'

const COMPACT = new Intl.NumberFormat('en-US', { notation: 'compact', maximumSignificantDigits: 3 })
const RATIO = new Intl.NumberFormat('en-US', { style: 'percent', minimumFractionDigits: 1 })
/** A single stale value among many must not round to none. */
const SMALL_RATIO = new Intl.NumberFormat('en-US', { style: 'percent', maximumSignificantDigits: 2 })
const perSecond = (rate: number | null): string => (rate === null ? NONE : COMPACT.format(Math.round(rate * 10) / 10))
const processes = (count: number): string => `${count} process${count === 1 ? '' : 'es'}`
const cut = (text: string, width: number): string =>
  text.length > width ? `${text.slice(0, Math.max(0, width - 1)).toWellFormed()}…` : text

const COLUMNS: readonly Column[] = [
  { title: 'READS/S', width: 7, text: (view) => perSecond(view.readsPerSecond) },
  { title: 'HITS', width: 6, text: ({ hitRatio }) => (hitRatio === null ? NONE : RATIO.format(hitRatio)) },
  { title: 'LOADS/S', width: 7, text: (view) => perSecond(view.loadsPerSecond) },
  {
    title: 'STALE',
    width: 13,
    text: ({ staleRate, sampled }) =>
      staleRate === null ? NONE : `${SMALL_RATIO.format(staleRate)} of ${COMPACT.format(sampled)}`,
    isAlarming: ({ stale }) => stale > 0,
  },
  { title: 'NEAR', width: 4, text: ({ nearHolders }) => `${nearHolders || NONE}` },
  {
    title: 'FEED LAG',
    width: 8,
    text: ({ feedLagMs }) => (feedLagMs === null ? NONE : feedLagMs >= NO_FEED_MS ? 'no feed' : ms(feedLagMs)),
    isAlarming: ({ feedLagMs }) => (feedLagMs ?? 0) >= NO_FEED_MS,
  },
]

export function formatFrame(title: string, view: FleetView, { columns, rows }: Size): string[] {
  const head = paint('bold', cut(`${processes(view.processes)} on ${title}`, columns))
  if (view.processes === 0) return [head, '', ...NOBODY.split(/(?<=\.) /)]
  const notes = notesOn(view).map((note) => paint('yellow', cut(note, columns)))
  // Below the table, which would otherwise jump as they come and go.
  const foot = notes.length > 0 ? ['', ...fitted(notes, Math.max(1, Math.floor(rows / 3)))] : []
  const [titles, ...lines] = formatTable(view.collections, columns)
  const top = [head, '', titles]
  return [
    ...top,
    ...fitted([...lines, ...formatStatements(view, columns)], Math.max(1, rows - top.length - foot.length)),
    ...foot,
  ]
}

function formatStatements({ statements }: FleetView, width: number): string[] {
  if (!statements) return []
  const line = (reads: string, hits: string, shape: string): string =>
    cut([reads.padStart(7), hits.padStart(6), shape].join(GAP), width)
  const lines = statements.map((stats) =>
    line(COMPACT.format(readsOf(stats)), RATIO.format(stats.hits / readsOf(stats)), shortShape(stats)),
  )
  return ['', paint('bold', line('READS', 'HITS', 'STATEMENT')), ...lines]
}

function fitted(lines: string[], room: number): string[] {
  return lines.length <= room ? lines : [...lines.slice(0, room - 1), `and ${lines.length - room + 1} more`]
}

function notesOn({ openBreakers, pendingInvalidations, lostGuards, collections }: FleetView): string[] {
  return [
    openBreakers > 0 && `The breaker is open in ${processes(openBreakers)}.`,
    pendingInvalidations > 0 && `${counted(pendingInvalidations, 'invalidation')} waiting for a retry.`,
    lostGuards > 0 && `${counted(lostGuards, 'guard')} lost since the processes started.`,
    ...collections.flatMap(({ name, modes, errorsPerSecond }) => [
      errorsPerSecond && `${printable(name)}: loads are failing, ${perSecond(errorsPerSecond)} a second.`,
      ...Object.entries(modes).map(
        ([mode, count]) => mode !== 'on' && printable(`${name}: ${processes(count)} in the mode ${mode}.`),
      ),
    ]),
  ].filter((note) => typeof note === 'string')
}

function formatTable(collections: readonly CollectionView[], width: number): string[] {
  const longestName = Number.isFinite(width) ? MAX_NAME_WIDTH : width
  const names = ['COLLECTION', ...collections.map(({ name }) => cut(printable(name), longestName))]
  const nameWidth = Math.max(...names.map(({ length }) => length))
  const widths = COLUMNS.map(({ width, text }) => Math.max(width, ...collections.map((view) => text(view).length)))
  const takenBy = (): number => widths.reduce((taken, column) => taken + GAP.length + column, nameWidth)
  while (widths.length > 0 && takenBy() > width) widths.pop()
  const shown = COLUMNS.slice(0, widths.length)
  const room = shown.length < COLUMNS.length ? 0 : width - takenBy() - GAP.length
  const line = (name: string, cells: readonly string[], last: string): string =>
    [name.padEnd(nameWidth), ...cells, room > 1 ? cut(last, room) : ''].join(GAP).trimEnd()
  const titles = shown.map(({ title }, index) => title.padStart(widths[index]))
  const lines = collections.map((view, row) => {
    const cells = shown.map(({ text, isAlarming }, index) => {
      const cell = text(view).padStart(widths[index])
      return isAlarming?.(view) ? paint('red', cell) : cell
    })
    return line(names[row + 1], cells, hotIdsWithin(view, room))
  })
  return [paint('bold', line(names[0], titles, 'HOT IDS')), ...lines]
}

/** Whole ids only, but for the first: a part of one would read as another. */
function hotIdsWithin({ hotIds }: CollectionView, room: number): string {
  const texts = hotIds.flatMap(({ id, scope }) =>
    id === undefined ? [] : `${scope === undefined ? '' : `${formatId(scope)}/`}${formatId(id)}`,
  )
  while (texts.length > 1 && texts.join(' ').length > room) texts.pop()
  return texts.join(' ')
}
