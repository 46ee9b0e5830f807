import { unstable_cache } from 'next/cache'
import { Shown, someParams } from '../../../data.js'
import { read } from '../../../origin.js'

export const generateStaticParams = someParams

export default async function Page({ params }) {
  const { id } = await params
  return <Shown value={await unstable_cache(read, [], { revalidate: 2, tags: [id] })(id)} />
}
