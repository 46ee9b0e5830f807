/** CPU and memory from /proc. Unlike elapsed time, they mean something on a busy machine too. */
import { readFileSync } from 'node:fs'

const TICK_MS = 10

function read(pid: number | string, file: string): string {
  try {
    return readFileSync(`/proc/${pid}/${file}`, 'utf8')
  } catch {
    return '' // It has just ended.
  }
}

/** The sum of two fields of `stat` from `first`, which is counted as proc(5) counts. */
function ticksMs(pid: number, first: number): number {
  const fields = read(pid, 'stat').split(') ').at(-1)?.split(' ') ?? []
  return (Number(fields[first - 3]) + Number(fields[first - 2])) * TICK_MS
}

/** Of all its threads. */
export const cpuMs = (pid: number): number => ticksMs(pid, 14)

/** Of a process with one thread, and finer than a tick. */
export const backendCpuMs = (pid: number | string): number => Number(read(pid, 'schedstat').split(' ')[0]) / 1e6

/** Of a PostgreSQL server and all its processes, also those that have ended. */
export function serverCpuMs(pid: number): number {
  const living = [pid, ...read(pid, `task/${pid}/children`).split(' ').filter(Boolean)]
  return living.reduce<number>((sum, one) => sum + backendCpuMs(one), ticksMs(pid, 16))
}

export const memoryMb = (pid: number): number => Number(/VmRSS:\s+(\d+)/.exec(read(pid, 'status'))?.[1]) / 1024
