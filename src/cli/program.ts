import { Command } from 'commander'
import { describeError, printProblem } from './terminal.ts'

export const newProgram = (name: string): Command =>
  new Command(name).configureOutput({ outputError: (text) => printProblem(text.replace(/^error: /, '')) })

/** Runs the command that the arguments name, and turns each failure into one line and an exit code. */
export async function runProgram(program: Command): Promise<void> {
  // A reader that has gone, as with `| head`, must not stop a command before it has cleaned up.
  for (const stream of [process.stdout, process.stderr]) {
    stream.on('error', (error: NodeJS.ErrnoException) => {
      if (error.code !== 'EPIPE') process.exitCode = 1
    })
  }

  try {
    await program.parseAsync()
  } catch (error) {
    printProblem(describeError(error))
    process.exitCode = 1
  }
}
