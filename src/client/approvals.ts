import {
  type Approval,
  type ApprovalListing,
  approvalDenied,
  type DecisionNote,
  type Linked,
} from '../shared/approval.js';
import { WritError } from '../shared/errors.js';
import type { JsonObject } from '../shared/json.js';
import { peekClaim } from '../shared/peek-claim.js';
import { type Connection, sendForJson } from './transport.js';

const pathOf = (id: string, rest = ''): string => `/v1/approvals/${encodeURIComponent(id)}${rest}`;

export class ApprovalRequired extends WritError {
  constructor(
    readonly pending: Pick<Linked<ApprovalListing>, 'approvalId' | 'reasons' | 'expiresAt' | 'url'>,
    operationId: string,
  ) {
    const { approvalId, reasons, url } = pending;
    super(
      'approval_required',
      `This needs an approval: ${reasons.join('; ')}. Ask an approver to open ${url} or run \`writ approvals approve ${approvalId}\`, then send the same request again, with the operationId ${operationId}.`,
      { approvalId },
    );
  }
}

export class Approvals {
  constructor(private readonly connection: Connection) {}

  /** Lists pending approvals. `all` adds the decided and expired ones. It defaults to false, and `limit` to 1000. */
  async list({ all = false, limit = 1000 } = {}): Promise<Linked<ApprovalListing>[]> {
    const query = { all: String(all), limit };
    return (
      await sendForJson<{ approvals: Linked<ApprovalListing>[] }>(this.connection, '/v1/approvals', { query })
    ).approvals;
  }

  get(id: string, wait?: string): Promise<Linked<Approval>> {
    return sendForJson(this.connection, pathOf(id), { query: { wait } });
  }

  approve(id: string, reason?: string, via?: DecisionNote['via']): Promise<Linked<Approval>> {
    return sendForJson(this.connection, pathOf(id, '/approve'), { method: 'POST', json: { reason, via } });
  }

  /** Denies a request. If it was already approved, this also revokes its tickets. */
  deny(id: string, reason?: string, via?: DecisionNote['via']): Promise<Linked<Approval>> {
    return sendForJson(this.connection, pathOf(id, '/deny'), { method: 'POST', json: { reason, via } });
  }

  /** Lets an agent ask for a denied call again, before `policy.approvals.denyFor` has passed. */
  lift(id: string): Promise<Linked<Approval>> {
    return sendForJson(this.connection, pathOf(id, '/lift'), { method: 'POST' });
  }

  /**
   * Gets a ticket for a caller that cannot remember its operationIds, such as a model. If the same call was approved
   * under another id, the ticket is for that id. Throws `approval_required` or, after a denial, `policy_denied`.
   */
  async ticketForCall(request: JsonObject): Promise<{ operationId: string; authorizationTicket: string }> {
    type Answer = { ticket: string } | (ApprovalRequired['pending'] & { operationId: string });
    const answer = await sendForJson<Answer>(this.connection, '/v1/tickets', {
      method: 'POST',
      query: { sameCall: 'true' },
      json: request,
    });
    if ('ticket' in answer)
      return {
        operationId: String(peekClaim(answer.ticket, 'operationId')),
        authorizationTicket: answer.ticket,
      };
    const { approvalId, operationId, reasons, url } = answer;
    const message = `This needs an approval: ${reasons.join('; ')}. Ask an approver to open ${url} or run \`writ approvals approve ${approvalId}\`, then make the same call again.`;
    throw Object.assign(new WritError('approval_required', message, { approvalId }), { operationId });
  }

  /** Waits for the decision, and throws unless the request was approved. */
  async awaitGrant(approvalId: string): Promise<void> {
    let approval = await this.get(approvalId, '30s');
    while (approval.state === 'pending') approval = await this.get(approvalId, '30s');
    if (approval.state === 'denied') throw approvalDenied(approval);
    if (approval.state === 'approved') return;
    throw new WritError(
      'approval_required',
      `Approval ${approvalId} is ${approval.state}, and nothing ran. Send the request again for a new approval.`,
      { approvalId },
    );
  }
}
