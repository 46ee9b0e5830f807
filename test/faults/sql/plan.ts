// What the run and its application processes agree on.

/** Each mode has its own prefix and tables. `stores` has an item for each process that takes part in it. */
export const MODES = {
  redis: { maxLag: 500, stores: ['redis', 'near', 'near'] },
  no_redis: { maxLag: 100, stores: ['none', 'none', 'none'] },
  mixed: { maxLag: 100, stores: ['near', 'redis', 'none'] },
  exact: { maxLag: 0, stores: ['near', 'none', 'redis'] },
  alone: { maxLag: 500, stores: ['none'] },
}
export const PROCESSES = 3
export const IDS = [1, 2, 3, 4]

/** A version is the time of its write, and ends in the id of its row. So not even a lost commit's is used again. */
export const versionAt = (wallMs, id) => 10 * wallMs + id
export const isVersionOf = (version, id) => version % 10 === id

export const schemaOfMode = (mode) => `
  CREATE TABLE ${mode}_users AS SELECT id, id::float8 AS version FROM unnest(ARRAY[${IDS}]) id;
  CREATE TABLE ${mode}_posts AS SELECT id, id AS author_id FROM ${mode}_users;
  ALTER TABLE ${mode}_users ADD PRIMARY KEY (id); ALTER TABLE ${mode}_posts ADD PRIMARY KEY (id)`

export const bumpOf = (mode) => `UPDATE ${mode}_users
  SET version = greatest(version + 10, 10 * floor(date_part('epoch', clock_timestamp()) * 1000) + id)
  WHERE id = $1 RETURNING version`

/** The texts differ, so that the statistics count the hits of each kind of read. */
export const readsOf = (mode) => ({
  plain: `SELECT version FROM ${mode}_users WHERE id = $1`,
  join: `SELECT version FROM ${mode}_posts p JOIN ${mode}_users u ON u.id = p.author_id WHERE p.id = $1`,
  transaction: `SELECT id, version FROM ${mode}_users WHERE id = $1`,
  entry: `SELECT version, id FROM ${mode}_users WHERE id = $1`,
})

export const pick = (items) => items[Math.floor(Math.random() * items.length)]
