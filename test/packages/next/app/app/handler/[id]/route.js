import { row, someParams } from '../../../data.js'

export const generateStaticParams = someParams

export async function GET(_, { params }) {
  return new Response(`value=${await row((await params).id)};`)
}
