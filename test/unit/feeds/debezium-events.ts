/** A change event as Debezium's JSON converter writes it without schemas. */
export function change(op, before, after, source = {}) {
  return { before, after, source: { connector: 'mysql', db: 'shop', table: 'users', ...source }, op, ts_ms: 1 }
}

export const updated = (id, source = {}) => change('u', { id }, { id }, source)

export const POSTGRES = { connector: 'postgresql', schema: 'public' }

export const tokenEvent = (token, source = {}) =>
  change('u', null, { id: 1, token }, { table: 'unstale_heartbeat', ...source })

export function withSchema(payload, fields = [{ type: 'int32', field: 'id' }]) {
  const rows = ['before', 'after'].map((field) => ({ type: 'struct', optional: true, fields, field }))
  return { schema: { type: 'struct', fields: rows }, payload }
}

export const BY_ID = [{ table: 'users', id: 'id' }]

export const connectorSettings = (type, settings = {}) => ({
  'connector.class': `io.debezium.connector.${type}`,
  'topic.prefix': 'cdc',
  'skipped.operations': 'none',
  'database.password': 'secret',
  ...settings,
})
