/** An id's text, or the integer that has that text. */
export type Name = string | number

const FIRST_SLOTS = 64

/** The text of an integer is filed under the integer, which is quicker to look up. */
export function nameOf(idText: Name): Name {
  if (typeof idText === 'number' || idText.length > 17 || idText.charCodeAt(0) > 57) return idText
  const number = Number(idText)
  return Number.isSafeInteger(number) && `${number}` === idText ? number : idText
}

/**
 * Items by name. An integer's low bits also pick a slot in an array, which is one trip to memory where a map takes
 * three. Of the items that share a slot, all but one are found through the map.
 */
export class Named<T extends { readonly name: Name }> {
  /** A map that loses and regains one key grows a chain of holes that each lookup walks, so keys are removed in bulk. */
  readonly #items = new Map<Name, T | undefined>()
  #deletions = 0
  #slots: (T | undefined)[] = emptySlots(FIRST_SLOTS)

  get(name: Name): T | undefined {
    const item = typeof name === 'number' ? this.#slots[this.#slotOf(name)] : undefined
    return item?.name === name ? item : this.#items.get(name)
  }

  add(item: T): void {
    this.#items.set(item.name, item)
    if (typeof item.name !== 'number') return
    if (this.#items.size <= this.#slots.length) this.#slots[this.#slotOf(item.name)] = item
    else {
      this.#slots = emptySlots(2 * this.#slots.length)
      for (const [name, each] of this.#items)
        if (each && typeof name === 'number') this.#slots[this.#slotOf(name)] = each
    }
  }

  delete(name: Name): void {
    this.#items.set(name, undefined)
    if (2 * ++this.#deletions > this.#items.size) {
      this.#deletions = 0
      for (const [each, item] of this.#items) if (!item) this.#items.delete(each)
    }
    if (typeof name !== 'number') return
    const slot = this.#slotOf(name)
    if (this.#slots[slot]?.name === name) this.#slots[slot] = undefined
  }

  #slotOf(name: number): number {
    return name & (this.#slots.length - 1)
  }
}

const emptySlots = (count: number): undefined[] => new Array(count).fill(undefined)
