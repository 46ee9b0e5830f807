import { type Command, InvalidArgumentError } from 'commander'

const EXIT_HELP = `
It exits with 0 if the promises hold, 1 on a violation, 2 if the search was cut
short, and 3 if the scenario cannot be checked. A textbook pattern exits with 0
even when it is stale.`

function count(text: string): number {
  if (/^\d{1,15}$/.test(text)) return Number(text)
  throw new InvalidArgumentError('Pass a whole number.')
}

export function addCheckCommand(program: Command): void {
  program
    .command('check')
    .description('try every order of events: of the textbook patterns, of unstale, or of your own code')
    .argument('[pattern or file]', 'a name from the table, or a module that exports scenarios (default: the table)')
    .option('--json', 'print the result as JSON')
    .option('--html <file>', 'also write a page of timelines')
    .option('--replay <text>', 'run the one schedule that an earlier result named')
    .option('--scenario <name>', 'only this scenario of the file')
    .option('--faults <count>', "the most faults in one schedule (default: the scenario's)", count)
    .option('--time-limit <duration>', 'of the full search, for each scenario (default: 30s)')
    .option('--max-runs <count>', 'of the full search; 0 skips it', count)
    .option('--random-runs <count>', 'random schedules to try if the full search is cut short (default: 2000)', count)
    .option('--seed <number>', 'of the random schedules (default: 1)', count)
    .addHelpText('after', EXIT_HELP)
    .action(async (target, flags) => (await import('./run.ts')).checkThenExit(target, flags))
}
