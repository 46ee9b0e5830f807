import { revalidate } from './actions.js'

export default function Home() {
  return <form action={revalidate} />
}
