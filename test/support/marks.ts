/**
 * A safety check carries a mark, a comment such as `@lease-token`, and a broken variant says what takes the place of the
 * marked code. Neither names a file, a variable or a function, so both survive a renaming. test/unit/check/README.md has the rules.
 */
const MARK = /(?:\/\* |--\[\[)@([a-z][\w-]*)?(?: \*\/|\]\])\s*/g
/** A comment, a string, a word, a run of white space, or any other character. */
const TOKEN = /\/\*.*?\*\/|--\[\[.*?\]\]|'(?:\\.|[^'\\\n])*'|`(?:\\.|[^`\\])*`|"(?:\\.|[^"\\\n])*"|[\w$#]+|\s+|./gsy
/** What ends an operand outside brackets, in TypeScript, Lua or SQL. */
const END =
  /[,;]|\s+(&&|\|\||\?\??|:|\/\/|--|and|or|then|do|else|end|AND|OR|THEN|ELSE|END|LOOP)(?=\s|;|$)|\n(?!\s*\??\.)/y
const REFERENCE = /(?:\$|@([a-z](?:[\w-]*\w)?)\$?)(\d*)/g
/** All that a replacement may name by itself. `it` is for the parameter of a function. */
const BUILT_IN = new Set(
  `true false undefined nil NULL Infinity NaN await async it Object assign Math min max Promise resolve then catch
   Number isNaN forEach map filter some every includes math next and or not PERFORM WHERE VOLATILE`.split(/\s+/),
)

export const marksIn = (source) => [...source.matchAll(MARK)].map(([, name]) => name).filter(Boolean)

/** The code after a mark: up to a nameless mark if one comes next, and else to the end of the operand. */
function find(source, name) {
  const marks = [...source.matchAll(MARK)]
  const index = marks.findIndex((mark) => mark[1] === name)
  if (index < 0) throw new Error(`There is no mark @${name}.`)
  const start = marks[index].index + marks[index][0].length
  const limit = marks[index + 1] && !marks[index + 1][1] ? marks[index + 1].index : undefined
  const words = ['']
  let [end, depth] = [start, 0]
  while (end < (limit ?? source.length)) {
    END.lastIndex = TOKEN.lastIndex = end
    if (depth === 0 && !limit && END.test(source)) break
    const [token] = TOKEN.exec(source)
    if (/^[)\]}]$/.test(token) && --depth < 0) break
    if (/^[([{]$/.test(token)) depth++
    if (depth === 0 && !token.trim()) words.push('')
    else if (!token.match(MARK)) words[words.length - 1] += token
    end += token.length
  }
  const code = source.slice(start, end).trimEnd()
  return { at: marks[index].index, start, end: start + code.length, code, words: words.filter(Boolean) }
}

/** `$` is the marked code, `$2` its second word, and `@name` or `@name$2` the same at another mark of `original`. */
function expand(replacement, own, original) {
  const names =
    replacement
      .replace(REFERENCE, '')
      .replace(/'[^']*'/g, '')
      .match(/\b[a-z]\w*/gi) ?? []
  const foreign = names.find((name) => !BUILT_IN.has(name))
  if (foreign)
    throw new Error(`The replacement \`${replacement}\` names ${foreign}, which may be renamed. Mark it instead.`)
  return replacement.replace(REFERENCE, (reference, name, word) => {
    const { code, words } = name ? find(original, name) : own
    if (word && !words[word - 1]) throw new Error(`\`${code}\` has no word ${reference}.`)
    return word ? words[word - 1] : code
  })
}

/** The marks that a replacement borrows code from. */
export const borrowedBy = (replacement) => [...replacement.matchAll(REFERENCE)].flatMap(([, name]) => name ?? [])

export const codeAt = (source, mark) => find(source, mark).code

/** Lua or SQL with the code at one mark replaced. */
export function broken(source, mark, replacement) {
  const found = find(source, mark)
  return source.slice(0, found.start) + expand(replacement, found, source) + source.slice(found.end)
}

/** TypeScript in which each edit takes effect while `globalThis.brokenVariant` is its name. */
export function switchable(source, edits) {
  let edited = source
  // Inner marks go first.
  for (const mark of marksIn(source).reverse()) {
    const own = edits.filter((edit) => edit.mark === mark)
    if (own.length === 0) continue
    const found = find(edited, mark)
    const choices = own.map(
      ({ name, replacement }) =>
        `globalThis.brokenVariant === ${JSON.stringify(name)} ? (${expand(replacement, found, source)}) : `,
    )
    const before = edited.slice(0, found.at)
    // In `a - b - c`, brackets around `b - c` would break the code in every variant.
    if (found.words.length > 1 && /(\s[-*/%<>]|[=<>!]=|!|await)\s*$/.test(before))
      throw new Error(`The mark @${mark} covers \`${found.code}\`, which is not one operand. Close it.`)
    // Its closing mark must go too, or it would close the mark before.
    const after = edited.slice(found.end).replace(/^\s*\/\* @ \*\//, '')
    edited = `${before}${followsStatement(before) ? ';' : ''}(${choices.join('')}(${found.code}))${after}`
  }
  return edited
}

/** The source has no semicolons, so such a line must not come to start with a parenthesis. */
function followsStatement(before) {
  const lines = before.split('\n').filter((line, index, all) => index === all.length - 1 || !/^\s*(\/\/|$)/.test(line))
  const [previous = '', own] = lines.slice(-2)
  return own?.trim() === '' && own.length <= previous.search(/\S/) && !/[&|?,+-]$/.test(previous)
}
