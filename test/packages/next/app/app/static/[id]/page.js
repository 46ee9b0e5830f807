import { row, Shown, someParams } from '../../../data.js'

export const generateStaticParams = someParams

export default async function Page({ params }) {
  const { id } = await params
  return <Shown value={await row(id)} />
}
