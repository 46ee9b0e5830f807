import { createRequire } from 'node:module'

const require = createRequire(import.meta.url)
const found = {}
for (const name of process.argv.slice(2)) {
  found[name] = { imported: Object.keys(await import(name)).sort(), required: Object.keys(require(name)).sort() }
}
console.log(JSON.stringify(found))
