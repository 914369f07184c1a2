import { type ErrorCode, hasCode, WritError } from '../shared/errors.js';
import type { JsonObject } from '../shared/json.js';
import { type Observation, rejection } from '../shared/observation.js';
import { ApprovalRequired } from './approvals.js';
import type { Writ } from './writ.js';

const PASSING: ErrorCode[] = ['gateway_unreachable', 'engine_unavailable', 'store_unavailable', 'internal'];

export type TicketAnswer = { ticketed: JsonObject } | { rejection: Observation; waitsFor?: string };

export interface TicketActivities {
  /** With `approvalId`, it first waits a minute for that decision. */
  writTicket(request: JsonObject, approvalId?: string): Promise<TicketAnswer>;
  /** Withdraws the question of a request that waits for an approval, and bars its id. */
  writWithdraw(operationId: string): Promise<void>;
}

/** For a Temporal worker whose workflows use 'writ/temporal'. What a retry cannot mend is an answer, not a failure. */
export function ticketActivities({ api, identity }: Writ): TicketActivities {
  return {
    async writWithdraw(operationId) {
      await api.cancel(operationId).catch((error) => hasCode(error, 'not_found') || Promise.reject(error));
    },
    async writTicket(draft, approvalId) {
      const request = { identity, ...draft };
      try {
        const approval = approvalId ? await api.approvals.get(approvalId, '1m') : undefined;
        // Asking again after a lapse would open a new question, for ever.
        if (approval && approval.state !== 'pending') await api.approvals.awaitGrant(approval.approvalId);
        return { ticketed: { ...request, authorizationTicket: await api.issueTicket(request) } };
      } catch (error) {
        if (!(error instanceof WritError) || PASSING.includes(error.code)) throw error;
        const waitsFor = error instanceof ApprovalRequired ? error.pending.approvalId : undefined;
        return { rejection: rejection(request, error.failure), waitsFor };
      }
    },
  };
}
