export type Finding = { readonly check: string; readonly message: string } & (
  | { readonly level: 'ok'; readonly remedy?: undefined }
  /** A problem breaks the cache or the application now; a warning may later, or weakens a promise. */
  | { readonly level: 'warning' | 'problem'; readonly remedy: string }
)

export interface ServerReport {
  readonly server: 'Redis' | 'PostgreSQL' | 'Debezium'
  readonly address: string
  readonly findings: readonly Finding[]
}

export const ok = (check: string, message: string): Finding => ({ check, level: 'ok', message })

export function warning(check: string, message: string, remedy: string): Finding {
  return { check, level: 'warning', message, remedy }
}

export function problem(check: string, message: string, remedy: string): Finding {
  return { check, level: 'problem', message, remedy }
}

export const MEGABYTE = 2 ** 20

export const megabytes = (bytes: number): string =>
  `${(bytes / MEGABYTE).toLocaleString('en-US', { maximumFractionDigits: 1 })} MB`
