import { isLargerThan } from '../shared/json.js';
import { MiB } from '../shared/limits.js';
import { offload, type Requester } from '../shared/threads/offload.js';
import { parseRequest, parseRoute } from './request.js';

/** A request above either size takes tens of milliseconds to validate, and each of its steps does that again. */
const isLarge = ([request]: [unknown]): boolean => isLargerThan(request, { values: 2000, characters: MiB });

const options = {
  moduleUrl: import.meta.url,
  isLarge,
  // Zod builds parts of a schema at their first use, and stopping it there would break the schema for good.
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
  // A request that nests thousands deep cannot be copied to a thread, and is refused before its schema is read.
  return parseRequestOnThread(requester, sent).catch((error) =>
    error instanceof RangeError ? parseRequest(sent) : Promise.reject(error),
  );
}

/** A route is made of a request that was validated in time, so it gets a generous limit and no tenant's queue. */
export const parseRouteWithinTime = (
  route: Record<string, unknown>,
): Promise<ReturnType<typeof parseRoute>> => parseRouteOnThread({ owner: 'validated requests' }, route);
