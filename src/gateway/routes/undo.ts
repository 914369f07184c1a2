import { parseRequestWithinTime } from '../../request/parse-within-time.js';
import { approvalLink } from '../../shared/console-links.js';
import { hasCode } from '../../shared/errors.js';
import { rejection } from '../../shared/observation.js';
import { actorOf } from '../../stores/ledger/access/tokens.js';
import { undoRequestOf } from '../../stores/ledger/sagas/whole-undo.js';
import { requireOpenTenant } from '../auth.js';
import { requireOperation } from '../operation-lookup.js';
import { wait, waitOf } from '../parameters.js';
import { Router } from '../router.js';
import { respondWith, submit } from '../submit.js';

const TICKET_TTL_SECONDS = 900;

/**
 * The one way in which an approver can start an operation, so every role may call it. The gateway builds the
 * request itself and keeps the ticket, so the caller can neither change the request nor reuse the ticket.
 */
export const undoRoutes = new Router().add(
  {
    operationId: 'compensate',
    method: 'post',
    path: '/v1/operations/{id}/compensate',
    summary:
      "Start the operation's own recorded undo. The status is 202 while the undo waits for an approval",
    middleware: [requireOpenTenant],
    query: { wait: wait('0') },
    errorResponse: 'Observation',
    responses: { 200: 'Observation', 202: 'PendingApproval' },
  },
  async (context, { services, params, query }) => {
    const { caller } = context.var;
    const waitOptions = waitOf(context, query);
    const original = await requireOperation(context, params.id);
    const sent = await undoRequestOf(services.ledger, original);
    const request = await parseRequestWithinTime({ owner: caller.tenant }, sent);
    const asked = {
      sent,
      request,
      identity: original.identity,
      actor: actorOf(caller),
      ttlSeconds: TICKET_TTL_SECONDS,
    };
    const answer = await services.throttle
      .run(caller.tenant, request, () => services.issueTicket(asked))
      .catch((error) => {
        if (!hasCode(error, 'policy_denied', 'quota_exceeded')) throw error;
        return rejection(sent, error.failure);
      });
    if ('status' in answer) return respondWith(context, answer);
    if ('approval' in answer) {
      const { approvalId, operationId, reasons, expiresAt } = answer.approval;
      const url = approvalLink(services.url, caller.tenant, approvalId);
      return context.json({ approvalId, operationId, reasons, expiresAt, url }, 202);
    }
    const ticketed = { sent: { ...sent, authorizationTicket: answer.ticket }, request };
    return respondWith(context, await submit(context, ticketed, waitOptions), 200);
  },
);
