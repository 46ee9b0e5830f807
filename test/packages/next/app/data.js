import { cacheLife, cacheTag } from 'next/cache'
import { read } from './origin.js'

export async function row(id) {
  'use cache'
  cacheLife('max')
  cacheTag(id)
  return read(id)
}

export async function wrappedRow(id) {
  'use cache'
  cacheLife('max')
  await read(`entered-${id}`)
  return row(id)
}

export const Shown = ({ value }) => <p>{`value=${value};`}</p>

export const someParams = () => [{ id: 'built' }]
