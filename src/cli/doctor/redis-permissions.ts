import { cacheSettings } from '../../cache/options.ts'
import { hasCode, isRedirection, isWithheld } from '../../stores/redis/info.ts'
import type { RedisConnection } from '../connect.ts'
import { describeError } from '../terminal.ts'
import { type Finding, ok, problem, warning } from './findings.ts'

/** What the store sends, itself or from its scripts, with arguments that stand for its keys and channels. */
const NEEDED = [
  'EVAL x 1 KEY',
  'EVALSHA x 1 KEY',
  'MGET KEY',
  'GETRANGE KEY 1 1',
  'SET KEY x',
  'MSET KEY x',
  'DEL KEY',
  'TIME',
  'HGET KEY x',
  'HMGET KEY x',
  'HKEYS KEY',
  'HGETALL KEY',
  'HSCAN KEY 0',
  'PEXPIRE KEY 1',
  'HSET KEY x x',
  'HDEL KEY x',
  'PUBLISH KEY x',
  'UNSUBSCRIBE',
  'SUBSCRIBE KEY',
]
const NEEDED_IN_CLUSTER = ['ASKING', 'CLUSTER NODES']

/** Runs none but TIME, which some services keep from scripts. Reply: 1 if allowed, 0 if denied, -1 if the server lacks it. */
const ASK = `
if not redis.acl_check_cmd then return {} end
local verdicts = {}
for i, command in ipairs(ARGV) do
  local isKnown, isAllowed = pcall(redis.acl_check_cmd, unpack(cjson.decode(command)))
  verdicts[i] = not isKnown and -1 or isAllowed and 1 or 0
  if verdicts[i] == 1 and command == '["TIME"]' and redis.pcall('TIME').err then verdicts[i] = -1 end
end
return verdicts`

export interface Access {
  readonly user: string
  readonly prefix: string
  readonly isCluster: boolean
}

/** Some services refuse a script with no key, while Redis refuses one whose key is denied or on another node. */
async function askAbout(commands: readonly string[][], node: RedisConnection, key: string): Promise<number[]> {
  const questions = commands.map((words) => JSON.stringify(words))
  return (await node.send('EVAL', ASK, '1', key, ...questions).catch((error) => {
    if (!isWithheld(error) && !isRedirection(error) && !hasCode(error, 'CLUSTERDOWN')) throw error
    return node.send('EVAL', ASK, '0', ...questions)
  })) as number[]
}

export async function permissionFindings(node: RedisConnection, access: Access): Promise<Finding[]> {
  const { user, isCluster } = access
  const { keyPrefix: prefix } = cacheSettings({ store: node.store(), prefix: access.prefix })
  const key = `${prefix}:#log`
  const commands = [...NEEDED, ...(isCluster ? NEEDED_IN_CLUSTER : [])].map((line) =>
    line.split(' ').map((word) => (word === 'KEY' ? key : word)),
  )
  const pattern = `${prefix.replace(/[*?[\]\\]/g, '\\$&')}:*`
  const grant = (names: readonly string[]): string =>
    `Check --prefix, or run: ACL SETUSER ${user} ~${pattern} &${pattern} +${names.join(' +').toLowerCase()}`
  let verdicts: number[]
  try {
    verdicts = await askAbout(commands, node, key)
  } catch (error) {
    const message = isWithheld(error) ? 'EVAL is withheld' : `Scripts fail (${describeError(error)})`
    const remedy = `The cache needs Lua scripts. ${grant(commands.map(([name]) => name))}`
    return [problem('commands', `${message}, so no other command was checked.`, remedy)]
  }
  if (verdicts.length === 0) {
    const names = commands.map(([name]) => name).join(', ')
    return [
      warning('commands', 'This server cannot say which commands a user may run.', `See that it allows ${names}.`),
    ]
  }
  const [missing, denied] = [-1, 0].map((verdict) =>
    commands.filter((_, index) => verdicts[index] === verdict).map(([name]) => name),
  )
  const findings: Finding[] = []
  if (missing.length > 0) {
    const remedy = 'Remove its rename-command lines, or use a service that has them.'
    findings.push(problem('commands', `The server lacks ${missing.join(', ')}.`, remedy))
  }
  if (denied.length > 0) {
    findings.push(problem('commands', `User ${user} may not run ${denied.join(', ')} on ${pattern}.`, grant(denied)))
  }
  return findings.length > 0
    ? findings
    : [ok('commands', `User ${user} may run all that the cache needs on ${pattern}.`)]
}
