import { type ErrorCode, messageOf, WritError } from '../shared/errors.js';

const RETRY_PAUSE_MS = 200;

export interface Connection {
  url: string;
  token: string;
  /** Defaults to the token's own. Only the owner's token may name another. */
  tenant?: string;
  /** How long to keep trying while the gateway is away. Default: one minute. */
  patienceMs?: number;
}

export interface Call {
  method?: 'GET' | 'POST' | 'PUT' | 'DELETE';
  query?: Record<string, string | number | undefined>;
  json?: unknown;
  /** Can be read only once, so a call with it is not retried. */
  stream?: AsyncIterable<Uint8Array>;
}

/** Makes one call, and repeats it across a restart of the gateway: every route is safe to repeat. */
export async function send(connection: Connection, path: string, call: Call = {}): Promise<Response> {
  const deadline = Date.now() + (call.stream ? 0 : (connection.patienceMs ?? 60_000));
  for (;;) {
    try {
      return await sendOnce(connection, path, call);
    } catch (error) {
      const passing =
        error instanceof WritError && ['gateway_unreachable', 'engine_unavailable'].includes(error.code);
      if (!passing || Date.now() >= deadline) throw error;
      await new Promise((resolve) => setTimeout(resolve, RETRY_PAUSE_MS));
    }
  }
}

export async function sendForJson<T>(connection: Connection, path: string, call?: Call): Promise<T> {
  return (await send(connection, path, call)).json() as Promise<T>;
}

async function sendOnce({ url, token, tenant }: Connection, path: string, call: Call): Promise<Response> {
  const { method = 'GET', query = {}, json, stream } = call;
  const address = new URL(url.replace(/\/+$/, '') + path);
  for (const [name, value] of Object.entries(query)) {
    if (value !== undefined) address.searchParams.set(name, String(value));
  }
  const headers = new Headers({ Authorization: `Bearer ${token}` });
  if (tenant !== undefined) headers.set('Writ-Tenant', encodeURIComponent(tenant));
  if (json !== undefined) headers.set('Content-Type', 'application/json');
  const body = stream ? withoutEmptyChunks(stream) : JSON.stringify(json);
  // Were redirects allowed, fetch would keep a copy of a streamed body in memory.
  const response = await fetch(address, {
    method,
    headers,
    body,
    duplex: 'half',
    redirect: 'error',
    window: null,
  }).catch((error) => {
    throw error.cause instanceof WritError ? error.cause : unreachable(url, error.cause ?? error);
  });
  const type = response.headers.get('Content-Type') ?? '';
  // A rejected operation is a 4xx whose body is an Observation, not a problem.
  if (response.ok || type.startsWith('application/json')) return response;
  if (!type.startsWith('application/problem+json')) throw unreachable(url, `HTTP ${response.status}`);
  const { code, detail } = (await response.json()) as { code: ErrorCode; detail: string };
  throw new WritError(code, detail);
}

/** Node's fetch waits for ever after an empty chunk. */
async function* withoutEmptyChunks(stream: AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array> {
  for await (const chunk of stream) if (chunk.length > 0) yield chunk;
}

export function unreachable(url: string, cause: unknown): WritError {
  return new WritError(
    'gateway_unreachable',
    `No Writ gateway answers at ${url} (${messageOf(cause)}). Check that it runs (\`writ status\`), and WRIT_URL if it is set.`,
    { cause },
  );
}
