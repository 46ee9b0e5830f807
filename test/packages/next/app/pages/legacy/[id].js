import { read } from '../../origin.js'

export const getStaticPaths = () => ({ paths: [], fallback: 'blocking' })

export const getStaticProps = async ({ params }) => ({ props: { value: await read(params.id) } })

export default function Page({ value }) {
  return <p>{`value=${value};`}</p>
}
