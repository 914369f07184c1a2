import { type ErrorCode, hasCode, messageOf, WritError } from '../shared/errors.js';
import { isObject } from '../shared/json.js';

const RETRY_PAUSE_MS = 200;

export interface Connection {
  url: string;
  token: string;
  /** Defaults to the token's own. Only the owner's token may name another. */
  tenant?: string;
  /** How long to keep trying while the gateway, Temporal or the ledger is away. Default: one minute. */
  patienceMs?: number;
  /** A W3C trace context, under which Writ's spans go. */
  traceparent?: string;
}

export interface Call {
  method?: 'GET' | 'POST' | 'PUT' | 'DELETE';
  query?: Record<string, string | number | undefined>;
  json?: unknown;
  /** Sent as Idempotency-Key, for a call that would otherwise do more when it is retried. */
  idempotencyKey?: string;
  bytes?: Uint8Array;
  /** Can be read only once, so a call with it is not retried. */
  stream?: AsyncIterable<Uint8Array>;
}

/** An artifact store that fails is reported at once: unlike a restart of the ledger, that seldom passes by itself. */
const isTransient = (error: unknown, path: string): boolean =>
  hasCode(error, 'gateway_unreachable', 'engine_unavailable') ||
  (hasCode(error, 'store_unavailable') && !/^\/v1\/(artifacts|purge)/.test(path));

/** Repeats a call across a restart of the gateway, Temporal or the ledger: every route is safe to repeat. */
async function patiently<T>(
  { patienceMs = 60_000 }: Connection,
  path: string,
  { stream }: Call,
  attempt: () => Promise<T>,
): Promise<T> {
  // Counted from the first failure, which may come late in a long wait.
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
  return patiently(connection, path, call, () => sendOnce(connection, path, call));
}

export function sendForJson<T>(connection: Connection, path: string, call: Call = {}): Promise<T> {
  return patiently(connection, path, call, async () => {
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
  if (response.ok) return response;
  const refusal: unknown = await response
    .clone()
    .json()
    .catch(() => undefined);
  // A proxy in front of the gateway has errors of its own, which may be JSON too.
  if (!isObject(refusal)) throw unreachable(url, `HTTP ${response.status}`);
  // A rejected operation is a 4xx whose body is an Observation, not a problem.
  if (refusal.status === 'rejected') return response;
  if (!String(refusal.type).startsWith('urn:writ:error:')) throw unreachable(url, `HTTP ${response.status}`);
  throw new WritError(refusal.code as ErrorCode, String(refusal.detail));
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
