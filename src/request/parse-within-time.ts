import { isLargerThan } from '../shared/json.js';
import { MiB } from '../shared/limits.js';
import { offload, type Requester } from '../shared/threads/offload.js';
import { parseRequest, parseRoute } from './request.js';

/**
 * A request above either size takes tens of milliseconds to validate, and every activity validates it again.
 */
const isLarge = ([request]: [unknown]): boolean => isLargerThan(request, { values: 2000, characters: MiB });

const options = {
  moduleUrl: import.meta.url,
  isLarge,
  // Zod builds parts of a schema on first use, and interrupting that would corrupt the schema permanently.
  isStoppable: false,
  overLimit: {
    code: 'invalid_request',
    subject: 'Validating the request',
    advice: 'Upload large data as an artifact, and name it by URI.',
  },
} as const;

const parseRequestOnThread = offload(parseRequest, options);
const parseRouteOnThread = offload(parseRoute, { ...options, timeoutMs: 60_000 });

export function parseRequestWithinTime(
  requester: Requester,
  sent: unknown,
): Promise<ReturnType<typeof parseRequest>> {
  // A very deeply nested request cannot be copied to a thread. `parseRequest` refuses it before using the
  // schema.
  return parseRequestOnThread(requester, sent).catch((error) =>
    error instanceof RangeError ? parseRequest(sent) : Promise.reject(error),
  );
}

/**
 * A route comes from a request that already passed validation, so it gets a long limit and skips the tenant's
 * queue.
 */
export const parseRouteWithinTime = (
  route: Record<string, unknown>,
): Promise<ReturnType<typeof parseRoute>> => parseRouteOnThread({ owner: 'validated requests' }, route);
