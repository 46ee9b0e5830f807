import type { Peeks } from './peeks.ts'
import type { Request } from './request.ts'

/**
 * In the mode `shadow` a caller gets what the loader returns. That is compared with the cached value or, if there is
 * none, cached. Resolves with whether it is to be cached.
 */
export async function prepareShadow(peeks: Peeks, request: Request): Promise<boolean> {
  const sighting = await peeks.peek(request)
  if (sighting && sighting.leftMs > 0) {
    request.onLoaded = (value) => request.space.sampler?.compare(request, sighting, value)
    return false
  }
  request.purpose = 'shadow'
  return true
}
