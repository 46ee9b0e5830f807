import type { Command } from 'commander'
import { addTargetOptions } from '../target.ts'
import { inspectEntry } from './inspect.ts'
import { clear, invalidate } from './invalidate.ts'

const ABOUT_IDS = `
Write an id as the collection's key option leaves it: 42, ada@example.com, or
JSON such as '{"org":1,"day":{"$date":"2030-01-31"}}'. If the client has a
keyPrefix, put it at the start of --prefix.`

const repeated = (value: string, earlier: string[] = []): string[] => [...earlier, value]

export function addEntryCommands(program: Command): void {
  const command = (name: string, description: string): Command =>
    addTargetOptions(program.command(name).description(description))
      .option('--no-check', 'accept a prefix, collection or scope that looks mistaken')
      .option('--json', 'print the result as JSON')

  command('inspect', 'show what Redis holds for an id, and what a read would make of it')
    .argument('[collection]', 'its name in cache.define')
    .argument('[id]', 'leave it out if the loader takes none')
    .option('--key <key>', 'a key of getOrLoad, in place of collection and id')
    .option('--scope <scope>', 'the tenant, if the cache has scopes')
    .option('--compare <file>', "compare with the collection's loader; the file exports the application's cache")
    .option('--export <name>', 'which export, if the file has several caches')
    .addHelpText('after', ABOUT_IDS)
    .action(inspectEntry)

  command('invalidate', 'invalidate ids, tags or keys, and wait until no process can serve them')
    .argument('[collection]', 'its name in cache.define')
    .argument('[ids...]', 'one or more')
    .option('--tag <tag>', 'a tag; may be repeated', repeated)
    .option('--key <key>', 'a key of getOrLoad; may be repeated', repeated)
    .option('--scope <scope>', 'the tenant, if the cache has scopes')
    .addHelpText('after', ABOUT_IDS)
    .action(invalidate)

  command('clear', 'invalidate whole collections, in every scope, and wait until no process can serve them')
    .argument('<collections...>', "their names in cache.define, or '(keys)' for getOrLoad")
    .action(clear)
}
