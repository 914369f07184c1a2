import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { destinationOf } from '../channels/actions.js';
import { lowerCased } from '../channels/http/action.js';
import { bodyOf } from '../channels/http/body.js';
import { sameWriteInDoubt, writeIdentityOf } from '../egress/write-identity.js';
import { WritError } from '../shared/errors.js';
import { fingerprintOf } from '../shared/fingerprint.js';
import { limits } from '../shared/limits.js';
import { urlOf } from '../shared/network/rule.js';
import { shorten } from '../shared/text.js';
import { ACTION_WRITE, type NewWrite } from '../stores/ledger/operations/writes.js';
import { resolveContent } from './contents.js';
import { networkContextOf } from './network.js';
import type { Step } from './step.js';

/**
 * Describes the write that Writ itself sends for an operation, as the ledger records it. Undefined for a read, and for
 * an action that runs in a sandbox.
 */
export async function actionWriteOf(step: Step): Promise<NewWrite | undefined> {
  const { request, known } = step;
  const destination = destinationOf(request, networkContextOf(step));
  if (!destination?.writes || destination.isInside) return undefined;
  if (request.actionType !== 'http') {
    const { actionType: method, actionPayload } = request;
    const target = String(destination.name);
    const endpoint = fingerprintOf({ target, method });
    // A pinned call of a tool and a direct one are the same write.
    const body = fingerprintOf({ ...actionPayload, pin: undefined, readOnlyHint: undefined });
    return { id: ACTION_WRITE, target, endpoint, body, method, url: target };
  }
  const { method, url: givenUrl, headers } = request.actionPayload;
  const url = urlOf(givenUrl) ?? new URL(givenUrl);
  const [type, content] = await bodyOf(request.actionPayload, (given) => resolveContent(step, given));
  const isComparable = !content || content.bytes <= limits.comparedBodyBytes;
  const body = isComparable ? await buffer((await content?.open()) ?? Readable.from([])) : undefined;
  return {
    id: ACTION_WRITE,
    ...writeIdentityOf({
      name: destination.name,
      method,
      url,
      type: lowerCased(headers)['content-type'] ?? type,
      body,
    }),
    method,
    url: shorten(known.maskText(url.origin + url.pathname), 500),
  };
}

/**
 * Refuses a write while an identical write is in doubt. A caller who chose the operationId is exempt, since that choice
 * says that the second write is intended. A generated id says no such thing.
 */
export async function assertNoIdenticalWriteInDoubt(
  { ledger, operation, request }: Step,
  write: NewWrite,
): Promise<void> {
  if (!request.operationIdGenerated) return;
  const open = await ledger.writes.findMatchingOpenWrites(operation, write);
  const same = open.find(({ isInDoubt, operationKey }) => isInDoubt && operationKey !== operation.key);
  if (same) throw new WritError('write_in_doubt', sameWriteInDoubt(same.operationId));
}
