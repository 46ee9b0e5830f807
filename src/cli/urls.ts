const SERVERS = {
  redis: { schemes: ['redis:', 'rediss:'], path: /^\/?\d*$/, example: 'redis://localhost:6379' },
  postgres: { schemes: ['postgres:', 'postgresql:'], path: /^[^@]*$/, example: 'postgres://user@localhost/shop' },
}

/** Reads the value of `--redis` or `--postgres`. The error never quotes it, since it may hold a password. */
export function serverUrl(flag: keyof typeof SERVERS, text: string): URL {
  const { schemes, path, example } = SERVERS[flag]
  const written = text.trim().replace(/^[\w.-]+:\d+$/, `${flag}://$&`)
  const url = URL.canParse(written) ? new URL(written) : undefined
  // pg takes a lone % as it is, but Redis clients throw.
  const hasLonePercent = flag === 'redis' && /%(?![\da-f]{2})/i.test(written)
  if (url && schemes.includes(url.protocol) && path.test(url.pathname) && !url.hash && !hasLonePercent) return url
  throw new Error(`--${flag} needs a URL such as ${example}, with any # / ? or % in its password percent-encoded.`)
}

/** Names a server without its credentials. */
export const addressOf = (url: URL): string => url.host || 'the default address'
