import type { Control } from './connection.ts'
import { isSafeToPublish } from './identity.ts'
import { publicationOptions, type Survey } from './survey.ts'

/** The statements that bring the publication in step with the rules. None takes a lock that blocks writes. */
export function publicationChanges({ server, findings }: Survey, slot: string): string[] {
  const { publication } = server
  if (publication && !publication.isOwned) return []
  // A statement can be put off, and a table that was added without these options might not be writable.
  if (publication?.isComplete === false) return [`ALTER PUBLICATION ${slot} SET ${publicationOptions(server)}`]
  const tables = findings
    .flatMap((finding) => finding.tables)
    .filter((table) => isSafeToPublish(table, server) && (table.membership || table.isOwned))
  const kept = new Set(tables.filter(({ membership }) => membership).map(({ oid }) => oid))
  const dropped = publication?.tables.filter(({ oid }) => !kept.has(oid)) ?? []
  const added = new Set(tables.filter(({ membership }) => !membership).map(({ name }) => name))
  return [
    ...(publication ? [] : [`CREATE PUBLICATION ${slot} WITH ${publicationOptions(server)}`]),
    ...dropped.map(({ name }) => `ALTER PUBLICATION ${slot} DROP TABLE ONLY ${name}`),
    ...[...added].map((name) => `ALTER PUBLICATION ${slot} ADD TABLE ONLY ${name}`),
  ]
}

const LOCK_NOT_AVAILABLE = '55P03'

/** A table that a migration has locked is left for the next pass. */
export async function changePublication(client: Control, statements: readonly string[]): Promise<void> {
  for (const statement of statements) {
    await client.query(statement).catch((error) => {
      if (error.code !== LOCK_NOT_AVAILABLE) throw error
    })
  }
}

export async function dropSlot(client: Control, slot: string): Promise<void> {
  await client.query('SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = $1', [
    slot,
  ])
}

/** False if the slot had no reader. A closed feed's session lingers for as long as it waits to create the slot. */
export async function endReader(client: Control, slot: string): Promise<boolean> {
  const end = 'SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE slot_name = $1 AND active'
  return (await client.query(end, [slot])).rows.length > 0
}
