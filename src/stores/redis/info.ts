/** The value of one line of an `INFO` reply. */
export function infoField(info: string, name: string): string | undefined {
  const at = info.indexOf(`\n${name}:`)
  return at < 0 ? undefined : info.slice(at + name.length + 2, info.indexOf('\r', at))
}

/** Whether the server withholds the command, as opposed to failing for now. */
export function isWithheld(reply: unknown): boolean {
  return (
    reply instanceof Error &&
    /^NOPERM|unknown command|unsupported|not (allowed|supported|available)/i.test(reply.message)
  )
}

export const hasCode = (reply: unknown, code: string): boolean =>
  reply instanceof Error && reply.message.startsWith(code)
