/** Carries the messages of one process's databases: to each other, and to other processes over one subscription. */
import type { Runtime } from '../base/runtime.ts'
import type { Extension } from '../cache/extension.ts'
import type { Broadcast } from '../contract/store.ts'
import type { Mailbox, Message } from './core/peers.ts'

/** A process hears its own calls, so a subscription that has heard nothing for this long after one is dead. */
const SILENCE_MS = 2_500

export class PostOffice {
  /** Starts the name of each of its registrations. */
  readonly name: string
  readonly #runtime: Runtime
  readonly #extension: Extension | undefined
  readonly #receivers = new Set<(message: Message) => void>()
  #channel: Broadcast | undefined
  #unheardSince: number | undefined

  constructor(runtime: Runtime, extension: Extension | undefined) {
    this.name = runtime.uniqueId()
    this.#runtime = runtime
    this.#extension = extension
  }

  open(receive: (message: Message) => void): Mailbox {
    this.#receivers.add(receive)
    return {
      send: (message) => this.#send(message),
      close: () => {
        this.#receivers.delete(receive)
        if (this.#receivers.size === 0) this.#hangUp()
      },
    }
  }

  #send(message: Message): void {
    // Undefined for a message to every process.
    const office = 'to' in message ? message.to.slice(0, this.name.length) : undefined
    const isForOwn = office === undefined || office === this.name
    const isForOthers = office !== this.name
    // A lone receiver is the sender itself.
    if (isForOwn && this.#receivers.size > 1) this.#runtime.endOfTurn(() => this.#deliver(message))
    if (this.#extension && message.kind === 'call') this.#keepSubscribed(this.#extension)
    if (isForOthers) this.#channel?.send(office, JSON.stringify(message))
  }

  /** Subscribes before the first call, and again if the subscription has fallen silent. */
  #keepSubscribed(extension: Extension): void {
    const now = this.#runtime.now()
    const isSilent = this.#unheardSince !== undefined && now > this.#unheardSince + SILENCE_MS
    if (isSilent || extension.isClosed) this.#hangUp()
    this.#unheardSince ??= now
    if (!extension.isClosed) this.#channel ??= extension.openBroadcast(this.name, this.#hear)
  }

  readonly #hear = (text: string): void => {
    this.#unheardSince = undefined
    let message: Message
    try {
      message = JSON.parse(text)
    } catch {
      return
    }
    if (typeof message?.from === 'string' && !message.from.startsWith(this.name)) this.#deliver(message)
  }

  #deliver(message: Message): void {
    for (const receive of this.#receivers) receive(message)
  }

  #hangUp(): void {
    this.#channel?.close()
    this.#channel = undefined
    this.#unheardSince = undefined
  }
}
