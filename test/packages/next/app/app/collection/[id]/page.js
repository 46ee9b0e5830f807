import { unstable_cache } from 'next/cache'
import { Suspense } from 'react'
import { cache } from '../../../cache.mjs'
import { Shown, someParams } from '../../../data.js'
import { read } from '../../../origin.js'

const direct = (key) => cache.getOrLoad(key, () => read(key), { ttl: '1h', near: true })
const unstable = unstable_cache(direct)

async function cached(key) {
  'use cache'
  return direct(key)
}

async function enclosed(key) {
  'use cache'
  return unstable(key)
}

export const generateStaticParams = someParams

async function Entry({ how, name }) {
  return <Shown value={name ? await { cached, unstable, enclosed, direct }[how](`${how}-${name}`) : 'none'} />
}

/** The id `cached-entry-2` reads the key `cached-entry` through `cached`. */
export default async function Page({ params }) {
  const [how, name] = (await params).id.split('-')
  return (
    <Suspense>
      <Entry how={how} name={name} />
    </Suspense>
  )
}
