/** What is asked of each application. Every choice is drawn from a Zipf distribution with a fixed seed. */
import { zipf } from '../harness/numbers.ts'
import { ARTICLES, CATEGORIES } from './content.js'

export interface Call {
  readonly path: string
  readonly method?: string
  readonly headers?: Record<string, string>
  readonly body?: unknown
}

export interface Mix {
  /** The commonest first. */
  readonly reads: readonly (() => Call)[]
  /** A write of `text`, and a read that must show it. */
  write(text: string): [Call, Call]
}

export interface Application {
  readonly title: string
  /** How many requests are measured. Half as many warm each process up. */
  readonly requests: number
  /** Roles that the install must name, since they cannot read every row. */
  readonly roles?: readonly string[]
  /** Gets what its `server.js` wrote when it seeded the database. */
  mix(seed: never): Mix
}

const bearer = (token: string) => ({ authorization: `Bearer ${token}` })

/** From 1. Readers and writers favour the same rows, which is the hard case for a cache. */
function draws(size: number, seed: number): () => number {
  const draw = zipf(size, 1, seed)
  return () => draw() + 1
}

function betterAuth(users: { cookie: string; organizationId: string }[]): Mix {
  const user = draws(users.length, 1)
  const call = (path: string, number = user()): Call => {
    const { cookie, organizationId } = users[number - 1]
    return {
      path: `/api/auth/${path.replace('{team}', organizationId)}`,
      headers: { cookie, origin: 'http://127.0.0.1' },
    }
  }
  const paths = ['get-session', 'organization/list', 'organization/get-full-organization?organizationId={team}']
  return {
    reads: paths.map((path) => () => call(path)),
    write(name) {
      const number = user()
      return [{ ...call('update-user', number), method: 'POST', body: { name } }, call('get-session', number)]
    },
  }
}

function postgraphile(tokens: string[]): Mix {
  const [person, project, task] = [draws(tokens.length, 1), draws(3, 2), draws(60, 3)]
  const call = (who: number, query: string, variables = {}): Call => ({
    path: '/graphql',
    method: 'POST',
    headers: bearer(tokens[who - 1]),
    body: { query, variables },
  })
  const inTeamOf = (who: number, nth: number) => ((who - 1) % 20) + 1 + 20 * (nth - 1)
  const teams = '{ allTeams { nodes { name projectsByTeamId { nodes { rowId name } } } } }'
  const board = `query ($id: Int!) { projectByRowId(rowId: $id) { name
    tasksByProjectId(first: 20) { totalCount nodes { rowId title done personByPersonId { name } } } } }`
  const detail = 'query ($id: Int!) { taskByRowId(rowId: $id) { title done commentsByTaskId { nodes { body } } } }'
  const rename = `mutation ($id: Int!, $title: String!) {
    updateTaskByRowId(input: { rowId: $id, taskPatch: { title: $title } }) { task { title } } }`
  return {
    reads: [
      (who = person()) => call(who, board, { id: inTeamOf(who, project()) }),
      () => call(person(), teams),
      (who = person()) => call(who, detail, { id: inTeamOf(who, task()) }),
      // Most people may not see this project, whoever has just read it.
      () => call(person(), board, { id: 1 }),
    ],
    write(title) {
      const who = person()
      const id = inTeamOf(who, task())
      return [call(who, rename, { id, title }), call(who, detail, { id })]
    },
  }
}

interface Site {
  readonly readers: Record<string, string>
  article(number: number): string
  category(number: number): string
  page(number: number): string
  readonly categories: string
  edit(number: number, title: string): Call
}

/** The pages of a magazine, and an editor who changes titles. */
function magazine(site: Site): Mix {
  const [article, category, page] = [draws(ARTICLES, 1), draws(CATEGORIES, 2), draws(5, 3)]
  const get = (path: string): Call => ({ path, headers: site.readers })
  return {
    reads: [
      () => get(site.article(article())),
      () => get(site.category(category())),
      () => get(site.page(page())),
      () => get(site.categories),
    ],
    write(title) {
      const number = article()
      return [site.edit(number, title), get(site.article(number))]
    },
  }
}

function strapi({ token, ids }: { token: string; ids: string[] }): Mix {
  const list = '/api/articles?populate=author&sort=slug&pagination[pageSize]=10'
  const path = (number: number) => `/api/articles/${ids[number - 1]}`
  return magazine({
    readers: bearer(token),
    article: (number) => `${path(number)}?populate=*`,
    category: (number) => `${list}&filters[category][id][$eq]=${number}`,
    page: (number) => `${list}&pagination[page]=${number}`,
    categories: '/api/categories?sort=name',
    edit: (number, title) => ({ path: path(number), method: 'PUT', headers: bearer(token), body: { data: { title } } }),
  })
}

function payload({ token }: { token: string }): Mix {
  const list = '/api/articles?depth=1&sort=slug&limit=10'
  const path = (number: number) => `/api/articles/${number}`
  return magazine({
    readers: {},
    article: path,
    category: (number) => `${list}&where[category][equals]=${number}`,
    page: (number) => `${list}&page=${number}`,
    categories: '/api/categories?sort=name&limit=20',
    edit: (number, title) => ({ path: path(number), method: 'PATCH', headers: bearer(token), body: { title } }),
  })
}

function directus({ reader, editor }: { reader: string; editor: string }): Mix {
  const list = '/items/articles?fields=*,author.name&sort=slug&limit=10'
  const path = (number: number) => `/items/articles/${number}`
  return magazine({
    readers: bearer(reader),
    article: (number) => `${path(number)}?fields=*,author.*,category.*,tags.tag.*`,
    category: (number) => `${list}&filter[category][_eq]=${number}`,
    page: (number) => `${list}&page=${number}`,
    categories: '/items/categories?sort=name',
    edit: (number, title) => ({ path: path(number), method: 'PATCH', headers: bearer(editor), body: { title } }),
  })
}

export const APPLICATIONS: Record<string, Application> = {
  'better-auth': { title: 'better-auth', requests: 2_000, mix: betterAuth },
  strapi: { title: 'Strapi', requests: 1_000, mix: strapi },
  postgraphile: { title: 'PostGraphile', requests: 4_000, roles: ['app'], mix: postgraphile },
  payload: { title: 'Payload', requests: 1_000, mix: payload },
  directus: { title: 'Directus', requests: 800, mix: directus },
}
