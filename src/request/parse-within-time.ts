import { isLargerThan } from '../shared/json.js';
import { MiB } from '../shared/limits.js';
import { offload, type Requester } from '../shared/threads/offload.js';
import { parseRequest, parseRoute } from './request.js';

/**
 * Whether to validate on a worker thread from the start. A request above either size takes tens of
 * milliseconds to validate, and every activity validates it again.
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
  // A very deeply nested request cannot be copied to a thread, which throws a RangeError. Parse such a
  // request here instead: `parseRequest` refuses it quickly, before using the schema.
  return parseRequestOnThread(requester, sent).catch((error) =>
    error instanceof RangeError ? parseRequest(sent) : Promise.reject(error),
  );
}

/**
 * Parses a stored route. Its request has already passed validation, so the work gets a long time limit and
 * does not wait behind the tenant's other work in the thread pool.
 */
export const parseRouteWithinTime = (
  route: Record<string, unknown>,
): Promise<ReturnType<typeof parseRoute>> => parseRouteOnThread({ owner: 'validated requests' }, route);
