import type { Context, Hono } from 'hono';
import type { Api } from '../gateway/context.js';
import { type ErrorCode, WritError } from '../shared/errors.js';
import type { Role } from '../shared/record.js';
import type { Caller } from '../stores/ledger/access/tokens.js';

type Query = Record<string, string | number | boolean | undefined>;

export type Pages = { Variables: { viewer: Viewer } };
export type PageContext = Context<Pages>;

function withQuery(path: string, query: Query): string {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== '');
  const text = new URLSearchParams(
    given.map(([name, value]): [string, string] => [name, String(value)]),
  ).toString();
  return text ? `${path}?${text}` : path;
}

/** A template tag for a path. It encodes each value, so that an id cannot lead to another route. */
export function path(parts: TemplateStringsArray, ...values: string[]): string {
  return String.raw({ raw: parts }, ...values.map((value) => encodeURIComponent(value.toWellFormed())));
}

/**
 * The logged-in person, for one request. Pages read and act only through the HTTP API's routes, called in process
 * as the session's caller. So roles, tenants and the audit log are the API's own.
 */
export class Viewer {
  readonly tenant: string;

  constructor(
    private readonly api: Hono<Api>,
    readonly caller: Caller,
    readonly csrfToken: string,
    private readonly request: Request,
  ) {
    // The API refuses another tenant to everyone but the owner.
    this.tenant = new URL(request.url).searchParams.get('tenant') || caller.tenant;
  }

  /** Whether console.js made the request, to update the page's live parts. A page may then skip its other parts. */
  get isRefresh(): boolean {
    return this.request.headers.has('Writ-Refresh');
  }

  /** Whether to offer what needs a role. The API checks the role again. */
  has(role: Role): boolean {
    const own = this.caller.role;
    return own === role || own === 'owner' || (own === 'admin' && role !== 'owner');
  }

  /** The address of a console page, in the tenant that is being viewed. */
  href(page: string, query: Query = {}): string {
    return withQuery(page, {
      ...query,
      tenant: this.tenant === this.caller.tenant ? undefined : this.tenant,
    });
  }

  /** Calls the API, and throws a refusal as a WritError. */
  async fetch(method: string, route: string, query: Query = {}, body?: object): Promise<Response> {
    const response = await this.api.request(
      withQuery(route, query),
      {
        method,
        headers: { 'Writ-Tenant': encodeURIComponent(this.tenant) },
        body: body && JSON.stringify(body),
        signal: this.request.signal,
      },
      { sessionCaller: this.caller },
    );
    if (response.ok) return response;
    // A refusal is a problem, or the Observation of a rejected request.
    const { code, detail, error } = (await response.json()) as {
      code: ErrorCode;
      detail: string;
      error?: { code: ErrorCode; message: string };
    };
    throw new WritError(error?.code ?? code, error?.message ?? detail);
  }

  async get<Answer>(route: string, query?: Query): Promise<Answer> {
    return (await this.fetch('GET', route, query)).json() as Promise<Answer>;
  }

  async post<Answer>(route: string, body?: object, query?: Query): Promise<Answer> {
    return (await this.fetch('POST', route, query, body)).json() as Promise<Answer>;
  }
}

/** The text fields of a posted form. An empty field is left out. */
export async function fieldsOf(context: Context): Promise<Record<string, string | undefined>> {
  const fields = [...new URLSearchParams(await context.req.text())];
  return Object.fromEntries(fields.filter(([, value]) => value.trim() !== ''));
}
