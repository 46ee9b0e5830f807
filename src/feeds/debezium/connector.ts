/** Reads a connector's settings, and finds those under which changes would be lost or misread. */

import querystring from 'node:querystring'
import { badOption } from '../../base/checks.ts'
import { quoteName } from '../../base/postgres.ts'
import type { DebeziumOptions } from './api.ts'
import type { Encoding } from './columns/reader.ts'
import type { Layout, Table } from './databases/database.ts'
import { HEARTBEAT, heartbeatPrefix, type Origin } from './events.ts'
import { heartbeatKeys } from './heartbeats.ts'
import { isFields } from './json.ts'
import { originText } from './tables.ts'

export interface Fault {
  readonly cause: string
  readonly fix: string
}

const ROUTER = 'org.apache.kafka.connect.transforms.RegexRouter'

/** Errors quote neither the address nor the reply, since both can hold passwords. */
export function settingsReader(
  given: NonNullable<DebeziumOptions['connector']>,
  timeoutMs: number,
): () => Promise<Connector> {
  if (typeof given === 'function') return async () => new Connector(await given())
  const url = URL.canParse(String(given)) ? new URL(given) : undefined
  if (!url || !/^https?:$/.test(url.protocol)) {
    throw badOption('connector', "a URL such as 'http://connect:8083/connectors/shop', or a function", given)
  }
  const login = Buffer.from(`${querystring.unescape(url.username)}:${querystring.unescape(url.password)}`).toString(
    'base64',
  )
  const headers = url.username ? { authorization: `Basic ${login}` } : undefined
  return async () => {
    const address = url.origin + url.pathname + url.search
    const reply = await fetch(address, { headers, signal: AbortSignal.timeout(timeoutMs) }).catch((error) => {
      throw error.cause ?? error
    })
    const body = await reply.json().catch(() => undefined)
    if (!reply.ok) throw new Error(`Kafka Connect answered with status ${reply.status}`)
    return new Connector(body)
  }
}

export class Connector {
  readonly #settings: ReadonlyMap<string, string>

  /** Takes the settings, Kafka Connect's `{ name, config }`, or Debezium Server's properties. */
  constructor(given: unknown) {
    const settings = isFields(given) && isFields(given.config) ? given.config : given
    this.#settings = new Map(
      Object.entries(isFields(settings) ? settings : {}).map(([name, value]) => [
        name.replace(/^debezium\.(source\.)?/, ''),
        String(value ?? '').trim(),
      ]),
    )
    if (!this.get('connector.class')) throw new Error('they have no connector.class')
  }

  get(name: string): string | undefined {
    return this.#settings.get(name) || undefined
  }

  get isPostgres(): boolean {
    return /postgres/i.test(this.get('connector.class') ?? '')
  }

  get isMysql(): boolean {
    return /mysql|mariadb/i.test(this.get('connector.class') ?? '')
  }

  get encoding(): Encoding {
    // A converter's settings count only where the connector names its own converter.
    const keepsNull = this.get('value.converter') && this.#is('value.converter.replace.null.with.default', 'false')
    return {
      mayWriteBytesAsText: !this.#is('binary.handling.mode', 'bytes', 'bytes'),
      mayWriteDefaultForNull: !keepsNull,
    }
  }

  /** `seesTruncates` says that the feed finds them in PostgreSQL's catalog. */
  faults(seesTruncates: boolean): Fault[] {
    const skipped = (this.get('skipped.operations') ?? 't').toLowerCase().split(/\s*,\s*/)
    const tellsOfDdl = this.isMysql && this.#is('include.schema.changes', 'true', 'true')
    const skipsTruncates = skipped.includes('t') && (this.isMysql ? !tellsOfDdl : this.isPostgres && !seesTruncates)
    const isFiltered = this.get('column.include.list') ?? this.get('column.exclude.list')
    const failureMode = 'event.processing.failure.handling.mode'
    const checks: [unknown, string, string][] = [
      [skipsTruncates || skipped.some((op) => /^[cud]$/.test(op)), 'skips some changes', 'skipped.operations=none'],
      [!this.#is(failureMode, 'fail', 'fail'), 'drops the changes that it cannot read', `${failureMode}=fail`],
      [this.#is('errors.tolerance', 'all'), 'drops the changes that it cannot convert', 'errors.tolerance=none'],
      [
        isFiltered && this.#is('skip.messages.without.change', 'true'),
        'drops the changes to columns that it leaves out',
        'skip.messages.without.change=false',
      ],
      [
        this.isMysql && !tellsOfDdl,
        'does not tell of migrations, which can rewrite rows',
        'include.schema.changes=true',
      ],
    ]
    return checks.flatMap(([isAtFault, what, setting]) =>
      isAtFault ? { cause: `The connector ${what}.`, fix: `Set ${setting}.` } : [],
    )
  }

  /** The tables whose events must arrive: the partitions, unless they are published under the name of their root. */
  sourcesOf({ tables, cascades }: Layout): (Origin | Table)[] {
    const viaRoot = !tables[0].holdsRows && this.#publishes(tables[0])
    return [...(viaRoot ? [tables[0]] : tables.filter(({ holdsRows }) => holdsRows)), ...cascades]
  }

  /** `columns` are those that a rule reads. */
  tableFaults(origin: Origin | Table, columns: readonly string[]): Fault[] {
    const name = originText(origin)
    const container = this.isMysql ? 'database' : 'schema'
    const faults = [
      ...this.#listFaults(container, origin.schema ?? origin.database ?? '', name),
      ...this.#listFaults('table', name, name),
    ]
    if (
      faults.length === 0 &&
      'publications' in origin &&
      this.#is('plugin.name', 'pgoutput') &&
      !this.#publishes(origin)
    ) {
      const table = quoteName(origin.schema, origin.table)
      const fix = `ALTER PUBLICATION ${quoteName(this.#publication())} ADD TABLE ${table};`
      faults.push({ cause: `The connector's publication does not send every change of ${name}.`, fix })
    }
    if ('publications' in origin && faults.length > 0 && !isSafeToPublish(origin)) {
      const fix =
        'Give it a primary key of ordinary columns as its replica identity first, or publishing it makes its writes fail.'
      return [{ cause: faults[0].cause, fix }]
    }
    for (const setting of this.#settings.keys()) {
      if (!/^column\.(mask|truncate)\./.test(setting)) continue
      // A mask's name holds its salt.
      const kind = setting.split('.', 2).join('.')
      for (const column of columns.filter((one) => this.#lists(setting, `${name}.${one}`))) {
        faults.push({
          cause: `The connector alters ${name}.${column}, which a rule reads.`,
          fix: `Take it out of ${kind}.`,
        })
      }
    }
    return faults
  }

  /** Without a table, the heartbeats are PostgreSQL's logical messages. */
  heartbeatFaults(table: Origin | undefined, partitions: number): Fault[] {
    if (table) return this.tableFaults(table, [])
    const isLost = (key: number): boolean =>
      this.#listFaults('message.prefix', heartbeatPrefix(key), 'the heartbeats').length > 0
    const lost = heartbeatKeys(partitions).find(isLost)
    if (lost === undefined) return []
    const what = lost === 1 ? 'the heartbeats' : 'the numbered heartbeats of a topic with several partitions'
    const fix = `Let message.prefix.include.list or message.prefix.exclude.list pass ${HEARTBEAT}.*`
    return [{ cause: `The connector does not capture ${what}.`, fix }]
  }

  /** The topic or stream of a table's events. Undefined where the settings do not show that they get there. */
  destinationOf(origin: Origin): string | undefined {
    const prefix = this.get('topic.prefix')
    const lists = ['table', 'schema', 'database'].flatMap((kind) => [`${kind}.include.list`, `${kind}.exclude.list`])
    if (!prefix || this.get('topic.naming.strategy') || lists.some((list) => !this.#patterns(list))) return undefined
    const database = /sqlserver/i.test(this.get('connector.class') ?? '') ? this.get('database.names') : undefined
    let topic = [prefix, database ?? [], originText(origin)]
      .flat()
      .join('.')
      .replace(/[^\w.-]/g, '_')
    for (const transform of this.transforms()) {
      const setting = (name: string): string | undefined => this.get(`transforms.${transform}.${name}`)
      const pattern = wholeMatch(setting('regex') ?? '', '')
      if (setting('type') !== ROUTER || setting('predicate') || !pattern) return undefined
      topic = topic.replace(pattern, (setting('replacement') ?? '').replaceAll('$0', '$$&'))
    }
    return topic
  }

  transforms(): string[] {
    return this.get('transforms')?.split(/\s*,\s*/) ?? []
  }

  #is(name: string, value: string, fallback = ''): boolean {
    return (this.get(name) ?? fallback).toLowerCase() === value
  }

  #publication(): string {
    return this.get('publication.name') ?? 'dbz_publication'
  }

  #publishes({ publications }: Table): boolean {
    return Boolean(publications?.includes(this.#publication()))
  }

  #listFaults(kind: string, name: string, what: string): Fault[] {
    const cause = `The connector does not capture ${what}.`
    const [included, excluded] = [`${kind}.include.list`, `${kind}.exclude.list`]
    if (this.#lists(included, name) === false) return [{ cause, fix: `Add ${name} to ${included}.` }]
    return this.#lists(excluded, name) ? [{ cause, fix: `Take ${name} out of ${excluded}.` }] : []
  }

  /** Undefined if the setting is absent, or cannot be read here. */
  #lists(setting: string, name: string): boolean | undefined {
    const patterns = this.#patterns(setting)
    return patterns?.length ? patterns.some((pattern) => pattern.test(name)) : undefined
  }

  #patterns(setting: string): RegExp[] | undefined {
    const texts = this.get(setting)?.split(/(?<!\\),(?![^{]*\})/) ?? []
    const patterns = texts.map((text) => wholeMatch(text.trim(), 'i'))
    return patterns.includes(undefined) ? undefined : (patterns as RegExp[])
  }
}

function isSafeToPublish({ columns, riskyColumns }: Table): boolean {
  const identity = columns.filter(({ isLogged }) => isLogged)
  return identity.length > 0 && !identity.some(({ name }) => riskyColumns?.includes(name))
}

/** Undefined for a config provider's placeholder, and for syntax that only Java knows. */
function wholeMatch(source: string, flags: string): RegExp | undefined {
  try {
    return /\$\{|\\[QpPAzZ]/.test(source) ? undefined : new RegExp(`^(?:${source})$`, flags)
  } catch {
    return undefined
  }
}
