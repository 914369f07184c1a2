import { z } from 'zod';
import { decodeText } from '../shared/document.js';
import { parseDuration } from '../shared/duration.js';
import { messageOf, WritError } from '../shared/errors.js';
import { fingerprintOf } from '../shared/fingerprint.js';
import { limits } from '../shared/limits.js';
import { upTo, whileMoving } from '../shared/streams.js';
import { formatBytes } from '../shared/text.js';
import { tooManyValues, validate } from '../shared/validate.js';
import type { ApiContext } from './context.js';
import { ValueCounter } from './value-counter.js';

export const byteOffset = z.coerce.number().int().min(0).default(0);

export const time = z.iso.datetime({ offset: true }).transform((given) => new Date(given).toISOString());

export const listLimit = z.coerce.number().int().min(1).max(1000).default(50);

/** With `all`, also those that have ended. */
export const listFilter = { all: z.stringbool().default(false), limit: listLimit };

/** The body's bytes. It stops at the limit, whatever length was announced, and when the sender stalls. */
export async function* boundedBody(context: ApiContext, maxBytes: number): AsyncGenerator<Buffer> {
  const tooLarge = (): WritError =>
    new WritError(
      'request_too_large',
      `The body is larger than ${formatBytes(maxBytes)}. Send less: large files go to POST /v1/artifacts, and into a request by URI.`,
    );
  const stalled = (): WritError =>
    new WritError(
      'timeout',
      `No more of the body came for ${limits.bodyIdleMs / 1000} s, and nothing of it was kept. Send it again.`,
    );
  if (Number(context.req.header('Content-Length') ?? 0) > maxBytes) throw tooLarge();
  for await (const chunk of upTo(
    whileMoving(context.req.raw.body ?? [], limits.bodyIdleMs, stalled),
    maxBytes,
    tooLarge,
  ))
    yield Buffer.from(chunk.buffer, chunk.byteOffset, chunk.length);
}

export async function jsonBody(
  context: ApiContext,
  { isSecret, ifEmpty }: { isSecret?: boolean; ifEmpty?: object } = {},
): Promise<unknown> {
  const chunks: Buffer[] = [];
  const values = new ValueCounter();
  // It is read to its end even so, since a client that is still sending would miss the answer.
  for await (const chunk of boundedBody(context, limits.requestBytes)) {
    if (values.count > limits.requestValues) continue;
    values.add(chunk);
    chunks.push(chunk);
  }
  if (values.count > limits.requestValues) throw tooManyValues('The body');
  const text = decodeText(Buffer.concat(chunks), 'invalid_request', 'The body');
  if (text === '' && ifEmpty) return ifEmpty;
  try {
    return JSON.parse(text);
  } catch (cause) {
    // The parser's message quotes the text.
    throw new WritError(
      'invalid_request',
      `The body is not JSON${isSecret ? '' : `: ${messageOf(cause)}`}. Correct it and try again.`,
    );
  }
}

export function queryOf<Shape extends z.ZodRawShape>(
  context: ApiContext,
  shape: Shape,
): z.output<z.ZodObject<Shape>> {
  return validate(z.object(shape), context.req.query(), 'invalid_request', 'The query');
}

/** How long the caller will wait. It ends early if the caller hangs up. */
export function waitOf(context: ApiContext, byDefault = '0'): { timeoutMs: number; signal: AbortSignal } {
  const timeoutMs = Math.min(parseDuration(context.req.query('wait') ?? byDefault, 'wait'), limits.waitMs);
  return { timeoutMs, signal: context.req.raw.signal };
}

/** Names one call across its retries. Undefined without an Idempotency-Key header. */
export function idempotencyIdOf(context: ApiContext, body: object): string | undefined {
  const key = context.req.header('Idempotency-Key');
  const { tenant, tokenId } = context.var.caller;
  return key ? fingerprintOf({ key, tenant, tokenId, path: context.req.path, body }) : undefined;
}
