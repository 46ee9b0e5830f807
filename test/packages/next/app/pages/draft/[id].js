import { read } from '../../origin.js'

export const getStaticPaths = () => ({ paths: ['/draft/asked', '/draft/unasked'], fallback: 'blocking' })

export async function getStaticProps({ params }) {
  const value = await read(`draft-${params.id}`)
  return value === 'old' ? { notFound: true } : { props: { value } }
}

export default function Page({ value }) {
  return <p>{`value=${value};`}</p>
}
