import { quoteName } from '../../base/postgres.ts'
import type { TableName } from '../../base/rules.ts'
import { tableFingerprint } from '../../base/table-fingerprint.ts'
import { type Control, selectJson } from './connection.ts'

export interface Server {
  readonly version: number
  readonly walLevel: string
  readonly isStandby: boolean
  readonly synchronousNames: string
  readonly role: string
  readonly mayReplicate: boolean
  readonly mayCreate: boolean
  readonly slotLimit: number
  readonly slotCount: number
  /** The server gives up a slot that keeps too much log. */
  readonly limitsSlots: boolean
  readonly slot: Slot | null
  readonly publication: Publication | null
}

export interface Slot {
  readonly isActive: boolean
  readonly isUsable: boolean
  readonly isTemporary: boolean
  readonly confirmed: string | null
  readonly lagBytes: number | null
  readonly retainedBytes: number | null
}

export interface Publication {
  readonly version: string
  readonly isOwned: boolean
  /** It sends every kind of change and every column that it can, under the name of the partition that holds the row. */
  readonly isComplete: boolean
  readonly tables: readonly { readonly oid: string; readonly name: string }[]
}

/** A table that holds rows: the one that a rule names, or one of its partitions or children. */
export interface Table {
  /** The index of the name that led to it. */
  readonly asked: number
  readonly oid: string
  /** Quoted for SQL. */
  readonly name: string
  readonly kind: string
  readonly isLogged: boolean
  readonly isOwned: boolean
  /** Null unless all its rows and columns are published. */
  readonly membership: string | null
  /** Changes with a migration, of which the stream does not tell. */
  readonly fingerprint: string
  readonly columns: readonly Column[]
}

export interface Column {
  readonly name: string
  /** The type's output function, which a domain shares with its base type. */
  readonly output: string
  /** Its collation, quoted for SQL, if that takes some different texts for equal. */
  readonly looseCollation: string | null
  readonly generated: 'stored' | 'virtual' | null
  /** Its old value is sent with updates and deletes. */
  readonly isIdentity: boolean
}

const SERVER = `
  SELECT current_setting('server_version_num')::int AS version, current_setting('wal_level') AS "walLevel",
    pg_is_in_recovery() AS "isStandby", current_setting('synchronous_standby_names') AS "synchronousNames",
    quote_ident(current_user) AS role, has_database_privilege(current_database(), 'CREATE') AS "mayCreate",
    EXISTS (SELECT FROM pg_roles WHERE rolname = current_user AND (rolsuper OR rolreplication)
      OR rolname = 'rds_replication' AND pg_has_role(oid, 'USAGE')) AS "mayReplicate",
    current_setting('max_replication_slots')::int AS "slotLimit",
    current_setting('max_slot_wal_keep_size', true) <> '-1' AS "limitsSlots",
    (SELECT count(*) FROM pg_replication_slots) AS "slotCount",
    (SELECT json_build_object('isActive', active, 'isTemporary', temporary, 'confirmed', confirmed_flush_lsn,
        'isUsable', coalesce(wal_status <> 'lost' AND plugin = 'pgoutput', false),
        'lagBytes', written - confirmed_flush_lsn, 'retainedBytes', written - restart_lsn)
      FROM pg_replication_slots, (SELECT CASE WHEN NOT pg_is_in_recovery() THEN pg_current_wal_lsn() END) wal(written)
      WHERE slot_name = $1) AS slot,
    (SELECT json_build_object('version', p.oid || '.' || p.xmin, 'isOwned', pg_has_role(pubowner, 'USAGE'),
        'isComplete', pubinsert AND pubupdate AND pubdelete AND pubtruncate AND NOT pubviaroot
          AND coalesce(to_jsonb(p) ->> 'pubgencols', 's') = 's',
        'tables', ARRAY(SELECT json_build_object('oid', prrelid, 'name', prrelid::regclass)
          FROM pg_publication_rel WHERE prpubid = p.oid))
      FROM pg_publication p WHERE pubname = $1) AS publication`

/** Whether a row of `pg_attribute` is in the replica identity of the table `c`. */
export const IS_IDENTITY = `relreplident = 'f' OR EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid
  AND indisvalid AND indimmediate AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])
  AND (relreplident = 'd' AND indisprimary OR relreplident = 'i' AND indisreplident))`

const TABLES = `
  WITH RECURSIVE tree(asked, oid) AS (
    SELECT asked - 1, coalesce(to_regclass(exact), to_regclass(folded))::oid
    FROM unnest($2::text[], $3::text[]) WITH ORDINALITY names(exact, folded, asked)
    UNION SELECT asked, inhrelid FROM tree JOIN pg_inherits i ON inhparent = tree.oid)
  SELECT asked, c.oid, format('%s.%I', relnamespace::regnamespace, relname) AS name, relkind AS kind,
    relpersistence = 'p' AS "isLogged", pg_has_role(relowner, 'USAGE') AS "isOwned",
    ${tableFingerprint('c.oid')} AS fingerprint,
    (SELECT r.oid FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid
      WHERE pubname = $1 AND prrelid = c.oid AND coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NULL
    ) AS membership,
    ARRAY(SELECT json_build_object('name', attname, 
        'generated', CASE attgenerated WHEN 's' THEN 'stored' WHEN 'v' THEN 'virtual' END,
        'looseCollation', (SELECT format('%s.%I', collnamespace::regnamespace, collname) FROM pg_collation
          WHERE oid = attcollation AND NOT collisdeterministic),
        'output', (SELECT proname FROM pg_type t JOIN pg_proc f ON f.oid = typoutput WHERE t.oid = atttypid),
        'isIdentity', ${IS_IDENTITY})
      FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum) AS columns
  FROM tree JOIN pg_class c ON c.oid = tree.oid ORDER BY asked, c.oid`

// A prepared transaction changes its name, so all of them count as one.
const WRITERS = `
  SELECT DISTINCT CASE WHEN pid IS NULL THEN 'prepared' ELSE virtualtransaction END AS name FROM pg_locks
  WHERE relation = ANY ($1::oid[]) AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
    AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock')`

export async function readServer(client: Control, slot: string): Promise<Server> {
  return (await selectJson<Server>(client, SERVER, [slot]))[0]
}

/** An unquoted name is tried as it is written, as ORMs create it, and then in lower case, as SQL reads it. */
export function readTables(client: Control, slot: string, names: readonly TableName[]): Promise<Table[]> {
  const spell = (fold: boolean): string[] =>
    names.map((name) =>
      name.map(({ text, isQuoted }) => quoteName(fold && !isQuoted ? text.toLowerCase() : text)).join('.'),
    )
  return selectJson(client, TABLES, [slot, spell(false), spell(true)])
}

/** The open transactions that have written to these tables. Each keeps its lock until its commit is visible. */
export async function readWriters(client: Control, tables: readonly Table[]): Promise<string[]> {
  const rows = await selectJson<{ name: string }>(client, WRITERS, [tables.map(({ oid }) => oid)])
  return rows.map(({ name }) => name)
}
