import { revalidateTag } from 'next/cache'
import { connection } from 'next/server'
import { row, wrappedRow } from '../../../data.js'
import { read } from '../../../origin.js'

/** Reads a row, waits, and then calls a function that reads it again. */
export async function GET(_, { params }) {
  await connection()
  const { id } = await params
  await row(id)
  await read(`between-${id}`)
  return new Response(`value=${await wrappedRow(id)};`)
}

export async function POST(_, { params }) {
  revalidateTag((await params).id, { expire: 0 })
  return new Response('done')
}
