/**
 * What postgres.js gets as its socket. The cache must read what is sent, so this does the TLS, by the rules of the
 * release that it serves. postgres.js still does the authentication, and gets the certificate for channel binding.
 */
import { EventEmitter, once } from 'node:events'
import { connect, isIP, type Socket } from 'node:net'
import { connect as connectTls, type TLSSocket } from 'node:tls'
import { isVersion4, type Options } from './internals.ts'

const SSL_REQUEST = Buffer.from('0000000804d2162f', 'hex')
const READ_BUFFER = Buffer.allocUnsafeSlow(65_536)
const UNVERIFIED_MODES: unknown[] = ['require', 'allow', 'prefer']

/** Options for a pool whose sockets come from `open`. */
export function throughTransport(
  given: Options,
  open: (used: Options, host?: string, port?: number) => Transport,
): object {
  // 3.4 would start TLS again inside this one's, and it never recovers from a `socket` function that rejects.
  if (!isVersion4(given)) return { ...given, ssl: false, socket: open }
  const socket = (...args: Parameters<typeof open>): Promise<Transport> => {
    const transport = open(...args)
    return transport.made.then(() => transport)
  }
  return { ...given, socket }
}

export class Transport extends EventEmitter {
  readonly negotiated = true
  readonly host: string | null
  readonly port: number
  /** Rejects if the application's own `socket` function does. */
  readonly made: Promise<Socket>
  readyState: 'open' | 'closed' = 'open'
  #socket: Socket | undefined
  /** What was asked of it before it was connected. */
  #early: ((socket: Socket) => void)[] | undefined = []
  #isReferenced = true

  constructor(options: Options, host: string | null = options.host[0], port = options.port[0]) {
    super()
    this.host = host
    this.port = port
    this.made = this.#make(options)
    this.made.then((socket) => this.#connect(socket, options)).catch((error) => this.destroy(error ?? new Error(error)))
  }

  write(bytes: Buffer, written?: () => void): boolean {
    if (!this.#early) return (this.#socket as Socket).write(bytes, written)
    this.#early.push((socket) => socket.write(bytes, written))
    return true
  }

  end(bytes?: Buffer): void {
    if (this.#early) this.destroy()
    else this.#socket?.end(bytes as Buffer)
  }

  destroy(error?: Error): void {
    this.#socket?.destroy()
    if (this.readyState === 'closed') return
    this.readyState = 'closed'
    // Its listeners may not be there yet.
    setImmediate(() => this.closed(error))
  }

  setKeepAlive(isOn: boolean, delayMs: number): void {
    if (this.#early) this.#early.push((socket) => socket.setKeepAlive?.(isOn, delayMs))
    else this.#socket?.setKeepAlive?.(isOn, delayMs)
  }

  getPeerCertificate = (): unknown => (this.#socket as TLSSocket).getPeerCertificate?.()
  pause = (): unknown => this.#socket?.pause()
  resume = (): unknown => this.#early ?? this.#socket?.resume()
  ref = (): void => this.#reference(true)
  unref = (): void => this.#reference(false)

  protected received(chunk: Buffer): void {
    this.emit('data', chunk)
  }

  protected drained(): void {
    this.emit('drain')
  }

  protected closed(error: Error | undefined): void {
    if (error && this.listenerCount('error') > 0) this.emit('error', error)
    this.emit('close', error !== undefined)
  }

  async #make(options: Options): Promise<Socket> {
    const { path, socket: open } = options
    if (open) return this.#adopt(await open(options, this.host, this.port))
    const target = path ? { path } : { host: this.host as string, port: this.port, noDelay: true }
    // A stream would allocate 64 kB for each read.
    const callback = (size: number): true => {
      const chunk = Buffer.allocUnsafe(size)
      READ_BUFFER.copy(chunk, 0, 0, size)
      this.received(chunk)
      return true
    }
    return this.#adopt(connect({ ...target, ...(!options.ssl && { onread: { buffer: READ_BUFFER, callback } }) }))
  }

  async #connect(plain: Socket, options: Options): Promise<void> {
    const { ssl, path, socket: open } = options
    const isNew = isVersion4(options)
    let socket = plain
    if (!open && socket.connecting) await once(socket, 'connect')
    if (ssl && !(isNew && (ssl === 'disable' || Object(socket).negotiated))) {
      const isDirect = options.sslnegotiation === 'direct'
      if (!isDirect) socket.write(SSL_REQUEST)
      if (isDirect || (await once(socket, 'data'))[0].toString('latin1', 0, 1) === 'S') {
        const name: string | undefined = (open && !isNew ? Object(socket).host : !path && this.host) || undefined
        const secure = connectTls({
          socket,
          host: isNew ? name : undefined,
          servername: name && !isIP(name) ? name : undefined,
          ...(isDirect && { ALPNProtocols: ['postgresql'] }),
          ...(typeof ssl === 'object' ? ssl : UNVERIFIED_MODES.includes(ssl) && { rejectUnauthorized: false }),
        })
        socket = this.#adopt(secure)
        await once(secure, 'secureConnect')
      } else if (ssl !== 'prefer' && !(isNew && ssl === 'allow')) {
        const code = 'SSL_NOT_SUPPORTED'
        throw Object.assign(new Error(`${code}: The server does not support SSL connections`), { code })
      }
    }
    socket.on('data', (chunk: Buffer) => this.received(chunk)).on('drain', () => this.drained())
    for (const step of this.#early?.splice(0) ?? []) step(socket)
    this.#early = undefined
  }

  #adopt(socket: Socket): Socket {
    this.#socket = socket
    socket.on('error', (error) => this.destroy(error)).on('close', () => this.#socket === socket && this.destroy())
    if (this.readyState === 'closed') socket.destroy()
    if (!this.#isReferenced) socket.unref?.()
    return socket
  }

  #reference(isReferenced: boolean): void {
    this.#isReferenced = isReferenced
    this.#socket?.[isReferenced ? 'ref' : 'unref']?.()
  }
}
