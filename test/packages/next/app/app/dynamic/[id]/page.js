import { connection } from 'next/server'
import { Suspense } from 'react'
import { row, Shown } from '../../../data.js'

async function Row({ params }) {
  await connection()
  return <Shown value={await row((await params).id)} />
}

export default function Page({ params }) {
  return (
    <Suspense>
      <Row params={params} />
    </Suspense>
  )
}
