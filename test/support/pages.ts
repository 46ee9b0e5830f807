import { existsSync, readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { ROOT } from './manifest.ts'

const FENCE = /^[\s>]*(`{3,}|~{3,})\s*(\w*)/
const IMPORT = /^([ \t]*import)\s+(?:type\s+)?([\w$\s,*{}]+?)\s*from\s*(['"][^'"\n]+['"])/gm

export function pages(): string[] {
  const docs = readdirSync(join(ROOT, 'docs')).map((name) => `docs/${name}`)
  return ['README.md', 'CONTRIBUTING.md', ...docs].filter(
    (page) => page.endsWith('.md') && existsSync(join(ROOT, page)),
  )
}

export const readPage = (page: string): string => readFileSync(join(ROOT, page), 'utf8')

/** A page's TypeScript blocks as one module, with every line where the page has it. */
export function moduleOf(markdown: string): string {
  let open: { fence: string; isSample: boolean } | undefined
  const lines = markdown.split(/\r?\n/).map((line) => {
    const [, fence, language] = FENCE.exec(line) ?? []
    if (!open) {
      if (fence) open = { fence, isSample: language === 'ts' || language === 'typescript' }
      return ''
    }
    if (!fence?.startsWith(open.fence) || language) return open.isSample ? line : ''
    open = undefined
    // Or a block that starts with a bracket would continue the one before.
    return ';'
  })
  return `${withoutRepeatedImports(lines.join('\n'))}\nexport {}\n`
}

function withoutRepeatedImports(source: string): string {
  const seen = new Set<string>()
  return source.replace(IMPORT, (statement, start, clause, from) => {
    const unseen = (list: string, kind: string) =>
      list
        .split(',')
        .map((binding) => binding.trim().replace(/^type\s+/, ''))
        .filter((binding) => {
          const key = `${kind} ${binding} ${from}`
          return binding !== '' && !seen.has(key) && seen.add(key)
        })
    const [whole, named = ''] = clause.split(/[{}]/)
    const names = unseen(named, 'named')
    const bindings = [...unseen(whole, 'whole'), ...(names.length > 0 ? [`{ ${names.join(', ')} }`] : [])]
    return `${start} ${bindings.join(', ') || '{}'} from ${from}${statement.replace(/[^\n]/g, '')}`
  })
}
