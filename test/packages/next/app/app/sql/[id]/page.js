import { Shown, someParams } from '../../../data.js'
import { pool } from '../../../db.mjs'
import { read } from '../../../origin.js'

async function query(id) {
  'use cache'
  if (id === 'built') return 'none'
  const { rows } = await pool.query('SELECT value FROM rows WHERE id = $1', [id])
  await read(`queried-${id}`)
  return rows[0].value
}

async function Row({ id }) {
  'use cache'
  return <Shown value={await query(id)} />
}

export const generateStaticParams = someParams

export default async function Page({ params }) {
  return <Row id={(await params).id} />
}
