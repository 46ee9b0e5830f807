'use server'
import { revalidatePath, revalidateTag, updateTag } from 'next/cache'

export async function revalidate(call, ...args) {
  ;({ revalidatePath, revalidateTag, updateTag })[call](...args)
}
