/** What an error says about the database's part, whether it comes from a driver or is wrapped by an ORM. */

const MAX_DEPTH = 6
const CODE_FIELDS = ['code', 'sqlState', 'sqlstate', 'originalCode']
/** Where Drizzle, Prisma, Sequelize, TypeORM, Objection and MikroORM keep the driver's error. */
const WRAPPER_FIELDS = [
  'cause',
  'meta',
  'driverAdapterError',
  'parent',
  'original',
  'driverError',
  'nativeError',
  'previous',
]
/** Bad data, a broken constraint, a rollback. 40003 is "statement completion unknown". */
const REFUSED = /^(22|23|40(?!003))[\dA-Z]{3}$/
/** Prisma's own codes for the same, where it drops the SQLSTATE. */
const REFUSED_BY_PRISMA = /^P20(00|02|03|04|11|20|34)$/
/** No connection, no login, no resources, a shutdown, or a statement that is wrong for every id. */
const OUTAGE = /^((08|28|42|53|57|58)[\dA-Z]{3}|E(CONN|TIMEDOUT|HOST|NET|PIPE|NOTFOUND|AI_).*|P10\d\d|P2024)$/

function codesOf(error: unknown, depth = 0): string[] {
  if (typeof error !== 'object' || error === null || depth > MAX_DEPTH) return []
  const fields = error as Record<string, unknown>
  const own = CODE_FIELDS.map((field) => fields[field]).filter((code) => typeof code === 'string')
  return [...own, ...WRAPPER_FIELDS.flatMap((field) => codesOf(fields[field], depth + 1))]
}

/** The database has answered, and refused: no commit is still on its way. */
export function isRefusal(error: unknown): boolean {
  const codes = codesOf(error)
  return (
    codes.some((code) => /* @refused-code */ REFUSED.test(/* @error-code */ code) || REFUSED_BY_PRISMA.test(code)) &&
    !codes.some((code) => OUTAGE.test(code))
  )
}

/** The fault has nothing to do with the ids that were asked for. */
export const isOutage = (error: unknown): boolean => codesOf(error).some((code) => OUTAGE.test(code))
