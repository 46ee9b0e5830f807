import type { Size } from './frame.ts'

/** The alternate screen, with no cursor and no wrapping of long lines; and the way back. */
const ENTER = '\x1b[?1049h\x1b[?25l\x1b[?7l'
const LEAVE = '\x1b[?7h\x1b[?25h\x1b[?1049l'
/** In raw mode, Ctrl-C and Ctrl-D arrive as keys. */
const QUIT_KEYS = ['q', 'Q', '\x03', '\x04']

export type Frame = (size: Size) => string[]

export interface Screen {
  show(frame: Frame): void
  close(): void
}

/** Frames follow each other as plain text. */
export function plainScreen(): Screen {
  let isFirst = true
  return {
    show(frame) {
      const lines = frame({
        columns: process.stdout.columns || Number.POSITIVE_INFINITY,
        rows: Number.POSITIVE_INFINITY,
      })
      console.log(`${isFirst ? '' : '\n'}${lines.join('\n')}`)
      isFirst = false
    },
    close() {},
  }
}

/** Each frame replaces the last. */
export function liveScreen(first: Frame, quit: () => void): Screen {
  const { stdin, stdout } = process
  let current = first
  const draw = (): void => {
    const size = { columns: stdout.columns || 80, rows: stdout.rows || 24 }
    const lines = current(size).slice(0, size.rows)
    // Erasing comes first: at the right margin it would take the last character with it.
    const filled = Array.from({ length: size.rows }, (_, row) => `\x1b[${row + 1}H\x1b[K${lines[row] ?? ''}`)
    stdout.write(filled.join(''))
  }
  stdout.on('resize', draw).write(ENTER)
  if (stdin.isTTY) stdin.setRawMode(true).on('data', (keys) => QUIT_KEYS.some((key) => keys.includes(key)) && quit())
  draw()
  return {
    show(frame) {
      current = frame
      draw()
    },
    close() {
      stdout.off('resize', draw).write(LEAVE)
      if (stdin.isTTY) stdin.setRawMode(false).pause()
    },
  }
}
