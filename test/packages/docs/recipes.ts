import { readPage } from '../../support/pages.ts'

/** The samples of a page that name their file in their first line, as text by file name. */
export function recipeFiles(page: string): Record<string, string> {
  const samples = readPage(page).matchAll(/^```\w+\n\/\/ ([\w.-]+)\n(.*?)^```/gms)
  return Object.fromEntries([...samples].map(([, name, text]) => [name, text]))
}
