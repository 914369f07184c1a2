import { isObject } from '../../shared/json.js';
import type { CommonOptions } from '../connect.js';
import { readDocument } from '../request-file.js';
import { submitDocument } from './submit.js';

/**
 * Runs checks without an action. The file has one check, a list of checks, or a request whose action is
 * skipped.
 */
export async function verify(file: string, options: CommonOptions): Promise<number> {
  return submitDocument(
    { ...requestIn(await readDocument(file)), actionType: 'verify', actionPayload: {} },
    options,
  );
}

function requestIn(document: unknown): object {
  if (Array.isArray(document)) return { expectedEvidence: document };
  if (!isObject(document) || 'probe' in document) return { expectedEvidence: [document] };
  if (document.actionType === undefined || document.actionType === 'verify') return document;
  // Drop the fields that belong to the action. In particular, running the checks under the action's
  // operationId would keep the action itself from being submitted with that id.
  const {
    operationId,
    deduplicate,
    repeatOf,
    authorizationTicket,
    preconditions,
    artifacts,
    recovery,
    compensates,
    ...rest
  } = document;
  return rest;
}
