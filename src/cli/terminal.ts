import { styleText } from 'node:util'

const BAR_WIDTH = 20

/** Styles text for standard output, unless that is a pipe or NO_COLOR is set. */
export function paint(style: Parameters<typeof styleText>[0], text: string): string {
  return process.stdout.isTTY && process.stdout.hasColors() ? styleText(style, text) : text
}

export const counted = (count: number, noun: string): string =>
  `${count.toLocaleString('en-US')} ${noun}${count === 1 ? '' : 's'}`

/** A server's text, made unable to move the cursor, start a line or turn one around. */
export const printable = (text: string): string =>
  text.replace(/[\p{Cc}\p{Bidi_Control}]/gu, (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, '0')}`)

export function describeError(error: unknown): string {
  // A host with several addresses fails with one error for each, and no message of its own.
  if (error instanceof AggregateError && !error.message) return describeError(error.errors[0])
  return error instanceof Error ? error.message : String(error)
}

/** One line on standard error, without control characters or the credentials of a URL that it quotes. */
export function printProblem(text: string): void {
  const line = text
    .replace(/\p{Cc}+/gu, ' ')
    .replace(/(:\/\/|=).*@/, '$1***@')
    .replace(/(password=)\S+/gi, '$1***')
  process.stderr.write(`unstale: ${line.trim()}\n`)
}

export interface Progress {
  update(share: number, detail: string): void
  end(): void
}

/** On standard error: a bar that redraws itself in a terminal, and one plain line elsewhere. */
export function startProgress(title: string): Progress {
  const { stderr } = process
  if (!stderr.isTTY || process.env.TERM === 'dumb') {
    stderr.write(`${title}...\n`)
    return { update() {}, end() {} }
  }
  const draw = (line: string) => stderr.write(`\r${line.slice(0, (stderr.columns || 80) - 1)}\x1b[K`)
  return {
    update(share, detail) {
      const bar = '█'.repeat(Math.min(share, 1) * BAR_WIDTH).padEnd(BAR_WIDTH, '░')
      draw(`${bar} ${title}: ${detail}`)
    },
    end: () => draw(''),
  }
}
