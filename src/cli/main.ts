#!/usr/bin/env node
import { createRequire } from 'node:module'
import { addCheckCommand } from './check/command.ts'
import { addDoctorCommand } from './doctor/command.ts'
import { addEntryCommands } from './entries/commands.ts'
import { newProgram, runProgram } from './program.ts'
import { addSqlCommands } from './sql/command.ts'
import { addTopCommand } from './top/command.ts'
import { addWatchCommand } from './watch.ts'

const { version, description } = createRequire(import.meta.url)('../../package.json')

const program = newProgram('unstale').description(description).version(version)

addCheckCommand(program)
addDoctorCommand(program)
addSqlCommands(program)
addTopCommand(program)
addEntryCommands(program)
addWatchCommand(program)

await runProgram(program)
