/** Reading the parser's syntax trees, in which a node is an object whose one key names its type. */

// biome-ignore lint/suspicious/noExplicitAny: the trees have hundreds of node types, which are checked by name
export type Node = Record<string, any>

export const words = (text: string): ReadonlySet<string> => new Set(text.split(/\s+/))

/** The server leaves letters outside ASCII as they are. */
export const folded = (name: string): string => name.replace(/[A-Z]+/g, (letters) => letters.toLowerCase())

export const ROW_WRITES = words('InsertStmt UpdateStmt DeleteStmt MergeStmt')

export function typeOf(node: Node): string {
  for (const type in node) return type
  return ''
}

/** The parts of a dotted name. `*` stands for itself. */
export const namesOf = (parts: readonly Node[] = []): string[] => parts.map((part) => part.String?.sval ?? '*')

/** Whether the tree has a field, at any depth, that passes the test. */
export function hasField(tree: unknown, test: (field: string, value: Node) => boolean): boolean {
  if (typeof tree !== 'object' || tree === null) return false
  for (const field in tree) {
    const value = (tree as Node)[field]
    if (test(field, value) || hasField(value, test)) return true
  }
  return false
}

/** The conditions that a clause joins with AND at its top level. */
export function conjunctsOf(clause: Node | undefined): Node[] {
  if (!clause) return []
  return clause.BoolExpr?.boolop === 'AND_EXPR' ? clause.BoolExpr.args.flatMap(conjunctsOf) : [clause]
}

/** The text of a string literal, with or without a cast to text. */
export function constantText(node: Node | undefined): string | undefined {
  const cast = node?.TypeCast
  if (cast) return isCastTo(cast, 'text') ? constantText(cast.arg) : undefined
  return node?.A_Const?.sval && (node.A_Const.sval.sval ?? '')
}

/** Whether a cast is to this built-in type as it is, with no length or precision. */
export function isCastTo({ typeName }: Node, type: string): boolean {
  const name = namesOf(typeName.names).join('.')
  return (name === type || name === `pg_catalog.${type}`) && !typeName.typmods && !typeName.arrayBounds
}
