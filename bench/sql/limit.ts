/** A driver that asks for each `SELECT` once and never forgets: what an ORM does with a cache that costs nothing. */
export function rememberingPg(pg) {
  const results = new Map<string, object>()

  class Client extends pg.Client {
    query(...args) {
      const callback = typeof args.at(-1) === 'function' ? args.pop() : undefined
      const [config, values = config.values] = args
      const text = config.text ?? config
      if (!/^\s*select\b.*\bfrom\b/is.test(text)) return super.query(...args, ...(callback ? [callback] : []))
      const key = `${text} ${values}`
      const known = results.get(key)
      const result = known
        ? Promise.resolve(known)
        : super.query(...args).then((result) => results.set(key, result).get(key))
      return callback ? void result.then((result) => callback(null, result), callback) : result
    }
  }

  class Pool extends pg.Pool {
    constructor(options) {
      super({ ...options, Client })
    }
  }
  return { ...pg, Client, Pool }
}
