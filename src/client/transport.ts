import { type ErrorCode, hasCode, messageOf, WritError } from '../shared/errors.js';
import { isObject } from '../shared/json.js';

const RETRY_PAUSE_MS = 200;

export interface Connection {
  /** The gateway's URL. In `new Writ()`, it defaults to the environment variable WRIT_URL. */
  url: string;
  /** The API token. In `new Writ()`, it defaults to the environment variable WRIT_TOKEN. */
  token: string;
  /** The tenant to act for. Defaults to the token's tenant; only the owner's token may name another. */
  tenant?: string;
  /**
   * How long a call keeps retrying while the gateway, Temporal or the ledger is unavailable. Defaults to one
   * minute.
   */
  patienceMs?: number;
  /** The W3C trace context that becomes the parent of Writ's spans. By default, none is sent. */
  traceparent?: string;
}

/** The parts of one HTTP request to the gateway. */
export interface Call {
  method?: 'GET' | 'POST' | 'PUT' | 'DELETE';
  query?: Record<string, string | number | undefined>;
  json?: unknown;
  /** The Idempotency-Key header, for a call that would otherwise take effect again when it is retried. */
  idempotencyKey?: string;
  bytes?: Uint8Array;
  /** A streamed body. It can be read only once, so the call is not retried. */
  stream?: AsyncIterable<Uint8Array>;
}

/**
 * Whether an error is worth retrying. `store_unavailable` on an artifact or purge route is not: there it
 * usually means the artifact store, which seldom recovers by itself as a restarting ledger does.
 */
const isTransient = (error: unknown, path: string): boolean =>
  hasCode(error, 'gateway_unreachable', 'engine_unavailable') ||
  (hasCode(error, 'store_unavailable') && !/^\/v1\/(artifacts|purge)/.test(path));

/** Retries a call while the gateway, Temporal or the ledger restarts. Every route is safe to retry. */
async function withRetries<T>(
  { patienceMs = 60_000 }: Connection,
  path: string,
  { stream }: Call,
  attempt: () => Promise<T>,
): Promise<T> {
  // The deadline starts at the first failure, which may come late in a long poll.
  let deadline: number | undefined;
  for (;;) {
    try {
      return await attempt();
    } catch (error) {
      deadline ??= Date.now() + (stream ? 0 : patienceMs);
      if (!isTransient(error, path) || Date.now() >= deadline) throw error;
      await new Promise((resolve) => setTimeout(resolve, RETRY_PAUSE_MS));
    }
  }
}

export function send(connection: Connection, path: string, call: Call = {}): Promise<Response> {
  return withRetries(connection, path, call, () => sendOnce(connection, path, call));
}

export function sendForJson<T>(connection: Connection, path: string, call: Call = {}): Promise<T> {
  return withRetries(connection, path, call, async () => {
    const response = await sendOnce(connection, path, call);
    return response.json().catch((error) => {
      throw unreachable(connection.url, error);
    }) as Promise<T>;
  });
}

async function sendOnce(
  { url, token, tenant, traceparent }: Connection,
  path: string,
  call: Call,
): Promise<Response> {
  const { method = 'GET', query = {}, json, bytes, stream, idempotencyKey } = call;
  const address = new URL(url.replace(/\/+$/, '') + path);
  for (const [name, value] of Object.entries(query)) {
    if (value !== undefined) address.searchParams.set(name, String(value));
  }
  const headers = new Headers({ Authorization: `Bearer ${token}` });
  if (tenant !== undefined) headers.set('Writ-Tenant', encodeURIComponent(tenant));
  if (traceparent) headers.set('traceparent', traceparent);
  if (idempotencyKey) headers.set('Idempotency-Key', idempotencyKey);
  if (json !== undefined) headers.set('Content-Type', 'application/json');
  const body = stream ? withoutEmptyChunks(stream) : (bytes ?? JSON.stringify(json));
  // Refuse redirects. To be able to follow one, fetch would keep a copy of a streamed body in memory.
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
  if (response.ok) return response;
  const errorBody: unknown = await response
    .clone()
    .json()
    .catch(() => undefined);
  // Treat an error that is not in Writ's format as "gateway unreachable": it comes from a proxy in front of
  // the gateway, even if it is JSON.
  if (!isObject(errorBody)) throw unreachable(url, `HTTP ${response.status}`);
  // A rejected operation is a 4xx whose body is an Observation. Return it to the caller instead of throwing.
  if (errorBody.status === 'rejected') return response;
  if (!String(errorBody.type).startsWith('urn:writ:error:'))
    throw unreachable(url, `HTTP ${response.status}`);
  throw new WritError(errorBody.code as ErrorCode, String(errorBody.detail));
}

/** Drops empty chunks, because Node's fetch hangs after one in a streamed body. */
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
