import type { z } from 'zod';
import { parseRequestWithinTime } from '../request/parse-within-time.js';
import type { CapabilityCall, ExecutionRequest } from '../request/request.js';
import { decodeText } from '../shared/document.js';
import { messageOf, WritError } from '../shared/errors.js';
import type { JsonObject } from '../shared/json.js';
import { limits } from '../shared/limits.js';
import { upTo } from '../shared/streams.js';
import { formatBytes } from '../shared/text.js';
import { tooManyValues, validate } from '../shared/validate.js';
import type { ApiContext } from './context.js';
import { withIdleTimeout } from './idle-timeout.js';
import { ValueCounter } from './value-counter.js';

/** Describes a route's request body and how to read it. The Content-Type header is ignored. */
export interface Body<Content> {
  /** The name of the body's schema in the OpenAPI document, or `bytes`. */
  name: string;
  schema?: z.ZodType;
  isRequired: boolean;
  read(context: ApiContext): Promise<Content>;
}

interface JsonOptions {
  /** How error messages refer to the body. Defaults to "The body". */
  subject?: string;
  /** Whether to keep the body's text out of error messages. */
  isSecret?: boolean;
  /** Whether an empty body is accepted, as `{}`. */
  isOptional?: boolean;
}

export function jsonBody<Schema extends z.ZodType>(
  name: string,
  schema: Schema,
  options: JsonOptions = {},
): Body<z.output<Schema>> {
  const { subject = 'The body', isOptional } = options;
  return {
    name,
    schema,
    isRequired: !isOptional,
    read: async (context) => validate(schema, await readJson(context, options), 'invalid_request', subject),
  };
}

/**
 * Reads a Writ request. `sent` is the JSON as it arrived, and `request` is the validated form, with defaults
 * filled in. A large request is validated on another thread.
 */
export const requestBody: Body<{ sent: JsonObject; request: ExecutionRequest | CapabilityCall }> = {
  name: 'Request',
  isRequired: true,
  async read(context) {
    const sent = await readJson(context);
    const request = await parseRequestWithinTime({ owner: context.var.caller.tenant }, sent);
    return { sent: sent as JsonObject, request };
  },
};

export function streamedBody(maxBytes: number): Body<AsyncGenerator<Buffer>> {
  return { name: 'bytes', isRequired: true, read: async (context) => boundedBody(context, maxBytes) };
}

/**
 * Yields the body's bytes. Throws past `maxBytes`, whatever Content-Length says, and when the sender stalls.
 */
async function* boundedBody(context: ApiContext, maxBytes: number): AsyncGenerator<Buffer> {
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
    withIdleTimeout(context.req.raw.body ?? [], limits.bodyIdleMs, stalled),
    maxBytes,
    tooLarge,
  ))
    yield Buffer.from(chunk.buffer, chunk.byteOffset, chunk.length);
}

async function readJson(context: ApiContext, { isSecret, isOptional }: JsonOptions = {}): Promise<unknown> {
  const chunks: Buffer[] = [];
  const values = new ValueCounter();
  // If the body has too many JSON values, discard the rest of it instead of stopping at once: a client that
  // is still sending would miss the error response.
  for await (const chunk of boundedBody(context, limits.requestBytes)) {
    if (values.count > limits.requestValues) continue;
    values.add(chunk);
    chunks.push(chunk);
  }
  if (values.count > limits.requestValues) throw tooManyValues('The body');
  const text = decodeText(Buffer.concat(chunks), 'invalid_request', 'The body');
  if (text === '' && isOptional) return {};
  try {
    return JSON.parse(text);
  } catch (cause) {
    // The parser's message quotes the body, so leave it out when the body is secret.
    throw new WritError(
      'invalid_request',
      `The body is not JSON${isSecret ? '' : `: ${messageOf(cause)}`}. Correct it and try again.`,
    );
  }
}
