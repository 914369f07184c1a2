import { isObject } from '../../shared/json.js';
import type { CommonOptions } from '../connect.js';
import { readDocument } from '../request-file.js';
import { submitDocument } from './submit.js';

/** The file holds one check, a list of checks, or a request whose action is left undone. */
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
  // These belong to the action, whose id must stay free for it.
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
