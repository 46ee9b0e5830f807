/** The checks that `INFO` can answer. Hosted services withhold `CONFIG`. */
import { infoField } from '../../stores/redis/info.ts'
import { counted } from '../terminal.ts'
import { type Finding, megabytes, ok, problem, warning } from './findings.ts'

const NEARLY_FULL = 0.9
const USE_LRU = 'CONFIG SET maxmemory-policy volatile-lru, and the same in its configuration.'

export function serverFinding(info: string): Finding {
  const valkey = infoField(info, 'valkey_version')
  const version = valkey ?? infoField(info, 'redis_version')
  const name = `${valkey ? 'Valkey' : 'Redis'} ${version ?? 'of unknown version'}`
  if ((infoField(info, 'redis_mode') ?? infoField(info, 'server_mode')) === 'sentinel') {
    return problem('server', 'This is a Sentinel.', 'Pass the primary, which SENTINEL GET-MASTER-ADDR-BY-NAME names.')
  }
  if (Number.parseInt(version ?? '', 10) < 7) return problem('server', `${name} is too old.`, 'Upgrade to 7 or later.')
  if (infoField(info, 'role') === 'slave') {
    const primary = `${infoField(info, 'master_host')}:${infoField(info, 'master_port')}`
    return problem('server', `${name} is a replica, and so may be behind.`, `Use its primary, ${primary}.`)
  }
  if (!infoField(info, 'master_replid')) return noReplicationId('INFO gives no master_replid')
  return ok('server', `${name}, a primary.`)
}

export function noReplicationId(cause: string): Finding {
  const message = `${cause}, so hits go through a script, and a failover is told by the loss of the script cache.`
  return warning('server', message, 'Allow INFO for this user if the service has it.')
}

export function memoryFindings(info: string): Finding[] {
  const policy = infoField(info, 'maxmemory_policy')
  if (policy === undefined) {
    const remedy = "Check in your provider's console that the policy is volatile-lru, and that memory is to spare."
    return [warning('memory', 'The server does not tell its memory settings.', remedy)]
  }
  const number = (name: string): number => Number(infoField(info, name) ?? 0)
  const used = number('used_memory') - number('mem_not_counted_for_evict')
  return [
    policyFinding(policy),
    headroomFinding(used, number('maxmemory'), policy),
    evictionsFinding(number('evicted_keys')),
  ]
}

function policyFinding(policy: string): Finding {
  const warn = (effect: string): Finding => warning('eviction policy', `${policy}: ${effect}`, USE_LRU)
  if (policy === 'noeviction') return warn('once memory is full, nothing new is cached. Invalidation still works.')
  if (policy === 'volatile-ttl') return warn('leases expire soonest, so they are evicted first.')
  if (policy === 'allkeys-random') return warn('guards are evicted as readily as entries.')
  return ok('eviction policy', `${policy}.`)
}

function headroomFinding(used: number, limit: number, policy: string): Finding {
  if (limit === 0) {
    const remedy = 'Set maxmemory to about three quarters of the memory that the server may use.'
    return warning('memory', `${megabytes(used)} used, with no limit: the machine may run out first.`, remedy)
  }
  const usage = `${megabytes(used)} of ${megabytes(limit)} used`
  const remedy = 'Raise maxmemory, shorten TTLs, or cache smaller values.'
  if (used >= limit && !policy.startsWith('allkeys-')) return problem('memory', `${usage}: it is full.`, remedy)
  return used >= limit * NEARLY_FULL
    ? warning('memory', `${usage}: it is nearly full.`, remedy)
    : ok('memory', `${usage}.`)
}

function evictionsFinding(evicted: number): Finding {
  if (evicted === 0) return ok('evictions', 'None.')
  const message = `${counted(evicted, 'key')} evicted so far. An evicted guard lets a read miss a commit for a moment.`
  return warning('evictions', message, 'Raise maxmemory or shorten TTLs if lostGuards in cache.stats() is above zero.')
}
