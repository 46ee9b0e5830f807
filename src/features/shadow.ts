import type { Core } from '../cache/core.ts'
import type { Request } from '../read/request.ts'
import { look } from './look.ts'
import type { Sampler } from './sampler.ts'

/** In the mode `shadow` a caller gets what the loader returns. That is compared with the cached value or, if there is none, cached. */
export function shadowRoute(core: Core, sampler: Sampler): (request: Request) => void {
  const { reader } = core
  const route = async (request: Request): Promise<void> => {
    const peeked = await look(core, request)
    if (peeked && peeked.leftMs > 0) {
      request.onLoaded = (value) => sampler.compare(request, peeked, value)
      reader.loadUncached(request)
    } else {
      request.purpose = 'shadow'
      reader.read(request)
    }
  }
  return (request) => {
    if (request.purpose === 'look') reader.read(request)
    else if (request.purpose === 'find' || request.isPrivate) reader.loadUncached(request)
    else void route(request)
  }
}
