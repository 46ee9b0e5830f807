import { Shown, someParams, wrappedRow } from '../../../data.js'

export const generateStaticParams = someParams

export default async function Page({ params }) {
  const { id } = await params
  return <Shown value={await wrappedRow(id)} />
}
