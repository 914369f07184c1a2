import { type ErrorCode, hasCode, WritError } from '../shared/errors.js';
import type { JsonObject } from '../shared/json.js';
import { type Observation, rejection } from '../shared/observation.js';
import { ApprovalRequired } from './approvals.js';
import type { Writ } from './writ.js';

const RETRYABLE_CODES: ErrorCode[] = [
  'gateway_unreachable',
  'engine_unavailable',
  'store_unavailable',
  'internal',
];

/** The request with its ticket, or a rejection. `waitsFor` is the id of the approval that is pending. */
export type TicketAnswer = { ticketed: JsonObject } | { rejection: Observation; waitsFor?: string };

export interface TicketActivities {
  /**
   * Gets a ticket for the request. With `approvalId`, it first waits up to a minute for that approval's
   * decision.
   */
  writTicket(request: JsonObject, approvalId?: string): Promise<TicketAnswer>;
  /**
   * Withdraws a request's pending approval, and cancels its operationId so that the request cannot run later.
   */
  writWithdraw(operationId: string): Promise<void>;
}

/**
 * The activities to register on a Temporal worker whose workflows use 'writ/temporal'. An error that a retry
 * cannot fix is returned as a rejection, so that Temporal does not retry it.
 */
export function ticketActivities({ api, identity }: Writ): TicketActivities {
  return {
    async writWithdraw(operationId) {
      await api.cancel(operationId).catch((error) => hasCode(error, 'not_found') || Promise.reject(error));
    },
    async writTicket(draft, approvalId) {
      const request = { identity, ...draft };
      try {
        const approval = approvalId ? await api.approvals.get(approvalId, '1m') : undefined;
        // Throw if the approval expired or was denied. Asking for a ticket again would create new approvals
        // for ever.
        if (approval && approval.state !== 'pending') await api.approvals.awaitGrant(approval.approvalId);
        return { ticketed: { ...request, authorizationTicket: await api.issueTicket(request) } };
      } catch (error) {
        if (!(error instanceof WritError) || RETRYABLE_CODES.includes(error.code)) throw error;
        const waitsFor = error instanceof ApprovalRequired ? error.pending.approvalId : undefined;
        return { rejection: rejection(request, error.failure), waitsFor };
      }
    },
  };
}
