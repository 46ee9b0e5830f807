/** What the read path needs of the near cache. A mark is a reading of that cache's clock, which counts its notices. */
import type { Copier, DirectCopier } from '../codec/copy.ts'
import type { Names } from '../codec/entry.ts'
import type { Dependencies } from '../tags/dependencies.ts'

/** For a read that began when its collection had no near cache. Nothing is kept that is as old. */
export const NO_MARK = -1

export interface NearEntry {
  readonly key: string
  /** The id as it was spelled. */
  readonly idText: string
  /** The name of its collection's generation. */
  readonly generation: string
  readonly policy: { readonly frozen: boolean }
}

export interface NearValue {
  readonly give: Copier
  readonly names: Names
  readonly encodedBytes: number
  /** The decoded value that `give` copies. */
  readonly value: unknown
  /** When its load began. */
  readonly loadedAt: number
  readonly expiresAt: number
  /** Of its value in the store, or '' if it is not there. */
  readonly token: string
}

export interface KeptCopy extends DirectCopier, Pick<NearValue, 'names' | 'loadedAt' | 'expiresAt'> {}

export const valueOfCopy = ({ copy, source }: KeptCopy): unknown => (copy ? copy(source as never) : source)

/** One collection's copies. */
export interface NearCopies {
  mark(): number
  /** A copy that may be served now. An integer stands for its text. */
  find(idText: string | number): KeptCopy | undefined
  /** Asks to hear of the entry's invalidations. Asking before the store is read lets its answer be kept. */
  want(entry: NearEntry, names: Names): void
  /** For a value that the store has confirmed since `mark`, and whose generation it has since `generationMark`. */
  keep(entry: NearEntry, value: NearValue, mark: number, generationMark: number): KeptCopy | undefined
  /** Makes a load depend on what the copy does. */
  passOn(kept: KeptCopy, to: Dependencies): void
  /** If a notice has invalidated the entry, the token of the value that was held, or ''. It is given once. */
  takeInvalidated(entry: NearEntry): string | undefined

  /** Whether a miss is to go to the loader without asking the store. */
  reloadsLocally(entry: NearEntry): boolean
  /** Whether the id and its collection are known to have had neither a write nor a guard since the mark. */
  isUnchanged(entry: NearEntry, mark: number): boolean
  /** Ends a local reload, which may have no value that could be kept. */
  keepReloaded(entry: NearEntry, value: NearValue | undefined, dependencies: Dependencies): KeptCopy | undefined
  noteLoad(entry: NearEntry, tookMs: number): void
  close(): void
}
