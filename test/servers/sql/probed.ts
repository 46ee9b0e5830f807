let count = 0

/**
 * Resolves once the look-ups behind the earlier misses have narrowed their results. They run sixteen at a time, in turn
 * with questions to the catalog, and a field's name that is new makes such a question.
 */
export async function probed({ client }) {
  for (const field of [1, 2, 3].map(() => `field${++count}`))
    await client.query(`SELECT (one).${field} FROM (SELECT 1 AS ${field}) one`)
}
