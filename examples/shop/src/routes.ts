import { createHash, randomBytes } from 'node:crypto'
import Fastify, { type FastifyError, type FastifyInstance, type FastifyReply, type FastifyRequest } from 'fastify'
import { NoResultError } from 'kysely'
import type { Counter } from 'unstale/write-behind'
import type { OrderLine, Profile, Shop } from './shop.ts'

const ID = { type: 'integer', minimum: 1, maximum: 2 ** 31 - 1 }
// PostgreSQL's text cannot hold a zero byte.
const TEXT = { type: 'string', minLength: 1, maxLength: 200, pattern: '^[^\\u0000]*$' }
const EMAIL = { ...TEXT, format: 'email' }
const fields = (properties: object) => ({ type: 'object', properties, required: Object.keys(properties) })
const PROFILE = fields({ email: EMAIL, name: TEXT })
const LINE = fields({ productId: ID, quantity: { ...ID, maximum: 100 } })
const ORDER = fields({ lines: { type: 'array', items: LINE, minItems: 1, maxItems: 100 } })
const SORT = fields({ sort: { enum: ['name', 'price_cents'], default: 'name' } })

const CONFLICTS: Record<string, string> = {
  users_email_key: 'That email is taken.',
  enough_stock: 'There is not enough in stock.',
  enough_credit: 'There is not enough credit.',
}

const refusal = (statusCode: number, message: string): Error => Object.assign(new Error(message), { statusCode })
const hash = (secret: string): string => createHash('sha256').update(secret).digest('hex')

function found<T>(value: T | undefined): T {
  if (value === undefined) throw refusal(404, 'Not found.')
  return value
}

/** A CDN or proxy must not give this response to anyone else. */
async function personal(_: FastifyRequest, reply: FastifyReply): Promise<void> {
  reply.header('cache-control', 'private, no-cache')
}

export function routes(shop: Shop, views: Counter): FastifyInstance {
  const app = Fastify()

  /** A token is the user's id, a dot and a secret. */
  async function caller(request: FastifyRequest) {
    const [, id, secret] = /^Bearer (\d{1,9})\.(.+)$/.exec(request.headers.authorization ?? '') ?? []
    const user = id ? await shop.users.get(Number(id)) : undefined
    if (!user || user.token_hash !== hash(secret)) throw refusal(401, 'Send the token from POST /users as a bearer.')
    return user
  }

  // An invalidation does not reach HTTP caches, so they must ask again.
  app.addHook('onRequest', async (_, reply) => {
    reply.header('cache-control', 'no-cache')
  })

  app.setErrorHandler<FastifyError & { constraint?: string }>((error, _, reply) => {
    const conflict = CONFLICTS[error.constraint ?? '']
    if (conflict) return reply.code(409).send({ error: conflict })
    if (error instanceof NoResultError) return reply.code(404).send({ error: 'Not found.' })
    if (error.statusCode) return reply.code(error.statusCode).send({ error: error.message })
    console.error(error)
    return reply.code(error.code === 'GUARD_FAILED' ? 503 : 500).send({ error: 'Try again later.' })
  })

  app.get<{ Params: { id: number } }>(
    '/products/:id',
    { schema: { params: fields({ id: ID }) } },
    async ({ params }) => {
      const product = found(await shop.products.get(params.id))
      // A page is worth more than its count.
      await views.increment(product.id).catch(console.error)
      return product
    },
  )

  app.get<{ Params: { id: number } }>(
    '/products/:id/views',
    { schema: { params: fields({ id: ID }) } },
    async ({ params }) => ({ views: await views.get(found(await shop.products.get(params.id)).id) }),
  )

  app.get<{ Params: { category: string }; Querystring: { sort: 'name' | 'price_cents' } }>(
    '/categories/:category',
    { schema: { params: fields({ category: TEXT }), querystring: SORT } },
    ({ params, query }) => shop.listings.get({ category: params.category, sort: query.sort }),
  )

  app.get<{ Querystring: { email: string } }>(
    '/users',
    { onRequest: personal, schema: { querystring: fields({ email: EMAIL }) } },
    async (request) => {
      await caller(request)
      const { id, name } = found(await shop.userByEmail(request.query.email))
      return { id, name }
    },
  )

  app.post<{ Body: Profile }>('/users', { onRequest: personal, schema: { body: PROFILE } }, async ({ body }, reply) => {
    const secret = randomBytes(24).toString('base64url')
    const { id } = await shop.signUp(body, hash(secret))
    return reply.code(201).send({ id, token: `${id}.${secret}` })
  })

  app.get('/me', { onRequest: personal }, async (request) => {
    const { id, email, name, credit_cents } = await caller(request)
    return { id, email, name, credit_cents }
  })

  app.put<{ Body: Profile }>('/me', { onRequest: personal, schema: { body: PROFILE } }, async (request, reply) => {
    await shop.updateProfile((await caller(request)).id, request.body)
    return reply.code(204).send()
  })

  app.post<{ Body: { lines: OrderLine[] } }>(
    '/orders',
    { onRequest: personal, schema: { body: ORDER } },
    async (request, reply) =>
      reply.code(201).send(await shop.placeOrder((await caller(request)).id, request.body.lines)),
  )

  return app
}
