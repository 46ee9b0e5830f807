import { once } from 'node:events'
import { get } from 'node:http'
import { text } from 'node:stream/consumers'

export const urlOf = (id) => `${process.env.ORIGIN_URL}/${id}`

/** As a database driver would: past the `fetch` cache. */
export async function read(id) {
  const [response] = await once(get(urlOf(id)), 'response')
  if (response.statusCode !== 200) throw new Error('The origin failed.')
  return text(response)
}
