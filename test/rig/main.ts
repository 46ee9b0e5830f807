// `npm run rig` installs and starts PostgreSQL, MySQL 8.4, Kafka 4.3 and Debezium 3.7 on loopback, and runs the settings
// and the first sample of docs/debezium.md against them. It needs Java 17, Maven, micromamba and a C++ compiler.
//
// It checks awkward keys under each encoding, then judges reads against racing writes while it kills the connector, the
// broker and the consumer, and forces a snapshot, rebalances and an expired retention. `npm test` replays the events that
// `--run cases --record` saves. `--run bench` measures latency and changes a second, and `--run huge` a million-row update.
import { Command, Option } from 'commander'
import { runBench } from './bench.ts'
import { runCases } from './cases.ts'
import { runEdges } from './edges.ts'
import { runFaults } from './faults.ts'
import { startStage } from './stage.ts'

const some = (flags: string, meaning: string, choices: string[], preset = choices) =>
  new Option(flags, meaning).choices(choices).default(preset)

const { database, run, client, fault, record, rows } = new Command('npm run rig --')
  .addOption(some('--database <name...>', 'the databases to run on', ['postgres', 'mysql']))
  .addOption(
    some('--run <part...>', 'what to run', ['cases', 'edges', 'faults', 'bench', 'huge'], ['cases', 'edges', 'faults']),
  )
  .addOption(new Option('--client <name>', 'the Kafka client').choices(['confluent', 'kafkajs']).default('confluent'))
  .option('--fault <word...>', 'only the faults whose names hold one of these', [])
  .option('--rows <thousands>', 'the size of the huge update; the backlog is a tenth of it', '1000')
  .option('--record', 'save the events of the cases for npm test to replay')
  .parse()
  .opts()

const isTimed = run.includes('bench') || run.includes('huge')
for (const kind of database) {
  const stage = await startStage(kind, isTimed)
  try {
    if (run.includes('cases')) await runCases(stage, record)
    if (run.includes('edges')) await runEdges(stage, client)
    if (run.includes('faults')) await runFaults(stage, client, fault)
    if (isTimed) await runBench(stage, client, run, Number(rows) * 1_000)
  } finally {
    await stage.stop()
  }
}
