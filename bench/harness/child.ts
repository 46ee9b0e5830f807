// The other end of `startProcess`.
let methods: Record<string, (...args: unknown[]) => unknown>

process.on('disconnect', () => process.exit())
process.on('message', async ({ method, args }: { method: string; args: unknown[] }) => {
  try {
    if (method === 'serve') methods = await (await import(process.argv[2])).serve(...args)
    process.send?.({ result: method === 'serve' ? null : await methods[method](...args) })
  } catch (error) {
    process.send?.({ error: String(error) })
  }
})
