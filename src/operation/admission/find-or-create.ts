import { parseRequestWithinTime } from '../../request/parse-within-time.js';
import { WritError } from '../../shared/errors.js';
import { fingerprintOf, hasFingerprint } from '../../shared/fingerprint.js';
import type { JsonObject } from '../../shared/json.js';
import type { Operation } from '../../stores/ledger/operations/operation.js';
import type { Submission } from '../../stores/ledger/operations/submissions.js';
import type { ControlDependencies } from '../dependencies.js';
import { coversGrant, isExpired } from '../tickets.js';
import { claimedTenantOf } from './claimed-tenant.js';
import { createOperation } from './create.js';

/**
 * Finds the operation that has the request's operationId, or that the request duplicates (by business key or
 * by identical input). Creates the operation if there is none.
 */
export async function findOrCreate(
  deps: ControlDependencies,
  submission: Partial<Submission>,
  workflowId: string,
): Promise<Operation> {
  const { ledger, tickets } = deps;
  const owner = submission.tenant ?? claimedTenantOf(submission.request);
  const request = await parseRequestWithinTime({ owner }, submission.request);
  const { authorizationTicket, ...sent } = submission.request as JsonObject;
  const { operationId, identity } = request;
  const fingerprint = fingerprintOf(sent);

  const ticket = await tickets.authenticate(authorizationTicket);
  const { tenant } = ticket;
  const tenants = [identity.tenant, submission.tenant];
  const isSameRequest = (other: string): boolean => other === fingerprint || hasFingerprint(sent, other);
  tickets.assertFits(ticket, {
    fingerprint: isSameRequest(ticket.fingerprint) ? ticket.fingerprint : fingerprint,
    tenants,
    subject: identity.subject,
  });

  let operation = await ledger.operations.find(tenant, operationId);
  if (operation && operation.status !== 'rejected') {
    await tickets.assertNotRevoked(ticket);
  } else {
    // Only a new operation is checked against the configuration. A repeat gets its outcome even if its targets have
    // changed.
    operation = await createOperation(deps, sent, request, {
      fingerprint,
      ticket,
      workflowId,
      traceparent: submission.traceparent,
    });
  }

  const isDuplicate = operation.operationId !== operationId;
  const first = isDuplicate ? await ledger.operations.findWithFingerprint(tenant, operationId) : operation;
  if (!first || !isSameRequest(first.fingerprint)) {
    throw new WritError(
      'operation_conflict',
      `operationId ${operationId} already stands for a different request, which is untouched. Use a new operationId.`,
    );
  }
  const isFresh =
    ticket.jti !== operation.ticket.jti && ticket.iat >= operation.ticket.iat && !isExpired(ticket);
  // Keep a newer ticket from a repeat, so that a resend can use it. A duplicate under another operationId
  // does not count: its ticket is for a different request.
  if (isFresh && !isDuplicate && coversGrant(ticket, operation.ticket)) {
    await ledger.transitions.renewTicket(operation.key, ticket);
    if (operation.recovery?.needsTicket) await ledger.doubts.retractUnknown(operation);
  }
  return operation;
}
