import { Packr } from 'msgpackr'
import type { JournalStore } from '../../contract/journals.ts'
import type { Position } from '../../contract/near.ts'
import type { LogPage, Pin, PinReply, TagStore, WatermarkReply } from '../../contract/tags.ts'
import { hasCode } from './info.ts'
import { type LayoutCheck, withoutVersions } from './layout-check.ts'
import { READ_JOURNAL } from './lua/journals.ts'
import { PIN, WATERMARKS } from './lua/log.ts'
import type { Server } from './server.ts'

const packr = new Packr({ useRecords: false, int64AsType: 'number' })

const positionText = (since: Position | undefined): string[] => [`${since?.epoch || 0}`, `${since?.at ?? 0}`]

function readPage(bytes: Buffer): LogPage {
  const [epoch, from, end] = [bytes.readDoubleLE(0), bytes.readDoubleLE(8), bytes.readDoubleLE(16)]
  return { epoch, from, end, records: JSON.parse(bytes.toString('utf8', 24)) }
}

export function redisTags(server: Server, { checked }: LayoutCheck): Omit<TagStore, 'announce'> & JournalStore {
  async function pin(partition: number, pins: readonly Pin[], since: Position | undefined): Promise<PinReply> {
    const tags = pins.map(({ tag }) => tag)
    const keeps = pins.map(({ keepMs }) => (Number.isFinite(keepMs) ? Math.ceil(keepMs) : 0))
    const args = [...positionText(since), JSON.stringify(keeps), JSON.stringify(tags)]
    const keys = [server.keys.logs[partition], ...tags.map((tag) => server.keys.version(tag))]
    try {
      const { value } = await server.router.runOne({ script: PIN, keys, args })
      const [page, versions] = value as Buffer[]
      return { page: readPage(page), versions: pins.map((_, index) => versions.readDoubleLE(8 * index)) }
    } catch (error) {
      if (!hasCode(error, 'TRYAGAIN')) throw error
      // Nothing with these tags is stored until the slot has migrated.
      return { ...(await pin(partition, [], since)), versions: pins.map(() => 0) }
    }
  }

  return {
    pin: (partition, pins, since) => checked(pin(partition, pins, since), withoutVersions),

    journal(partition, { keyPrefix, keepMs, hasTags }, since) {
      const args = [...positionText(since), keyPrefix, `${Math.ceil(keepMs)}`, hasTags ? '1' : '0']
      const reading = server.onLog(READ_JOURNAL, partition, args).then(({ value }) => readPage(value as Buffer))
      return checked(reading, (page) => ({ ...page, epoch: Number.NaN }))
    },

    async watermarks(advance) {
      const args = advance ? [...positionText(advance), JSON.stringify(advance.names)] : []
      const { value } = await server.onLog(WATERMARKS, 0, args)
      const [epoch, now, watermarks]: [number, number, WatermarkReply['watermarks']] = packr.unpack(value as Buffer)
      return { epoch, now, watermarks }
    },
  }
}
