import { Shown, someParams } from '../../../data.js'
import { urlOf } from '../../../origin.js'

export const generateStaticParams = someParams

export default async function Page({ params }) {
  const { id } = await params
  const response = await fetch(urlOf(id), { cache: 'force-cache', next: { tags: [id] } })
  return <Shown value={await response.text()} />
}
