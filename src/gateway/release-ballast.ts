import type { HonoRequest, MiddlewareHandler } from 'hono';
import { isUrgent } from '../request/persistent-environment.js';
import { isObject } from '../shared/json.js';
import { KiB } from '../shared/limits.js';
import type { Ballast } from '../stores/ballast.js';

const FREEING_PATH = /\/(cancel|revoke|purge|sweep)$/;
const ACTION_PATH = /^\/v1\/(tickets|operations)$/;
const MAX_INSPECTED_BODY_BYTES = 64 * KiB;

/**
 * On a full disk, deletes the ballast (a file that reserves space) so that a request that frees space, such
 * as a cancel or a delete, can be recorded. For any other request the ballast is kept, since that request
 * would only fill the disk again.
 */
export function releaseBallastWhenFull(ballast: Ballast): MiddlewareHandler {
  return async ({ req }, next) => {
    if (req.method !== 'GET' && ballast.isDiskFull && (await freesSpace(req))) await ballast.release();
    await next();
  };
}

async function freesSpace(request: HonoRequest): Promise<boolean> {
  if (request.method === 'DELETE' || FREEING_PATH.test(request.path)) return true;
  const isShort = Number(request.header('Content-Length')) <= MAX_INSPECTED_BODY_BYTES;
  if (!ACTION_PATH.test(request.path) || !isShort) return false;
  // Read a clone and ignore errors: the route reads the body again and reports what is wrong with it.
  const sent: unknown = await request.raw
    .clone()
    .json()
    .catch(() => undefined);
  if (!isObject(sent) || !isObject(sent.actionPayload)) return false;
  return isUrgent({ actionType: String(sent.actionType), actionPayload: sent.actionPayload });
}
