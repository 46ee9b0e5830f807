/** `npm run faults:measure`. See ../README.md. */
import { Argument, Command } from 'commander'
import { evictions } from './evictions.ts'
import { tags } from './tags.ts'
import { writes } from './writes.ts'

const PARTS = { writes, tags, evictions }

const [chosen] = new Command('npm run faults:measure --')
  .description('Measures writes beside a blocked near holder, the cost of tags, and guards under eviction.')
  .addArgument(new Argument('[parts...]').choices(Object.keys(PARTS)).default(Object.keys(PARTS)))
  .parse().processedArgs

for (const name of chosen) await PARTS[name]()
