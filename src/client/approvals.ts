import { type Approval, type ApprovalListing, approvalDenied } from '../shared/approval.js';
import { WritError } from '../shared/errors.js';
import { type Connection, sendForJson } from './transport.js';

const pathOf = (id: string, rest = ''): string => `/v1/approvals/${encodeURIComponent(id)}${rest}`;

export class ApprovalRequired extends WritError {
  constructor(
    readonly pending: Pick<ApprovalListing, 'approvalId' | 'reasons' | 'expiresAt'>,
    operationId: string,
  ) {
    const { approvalId, reasons } = pending;
    super(
      'approval_required',
      `This needs an approval: ${reasons.join('; ')}. Ask an approver to run \`writ approvals approve ${approvalId}\`, then send the same request again, with the operationId ${operationId}.`,
      { approvalId },
    );
  }
}

export class Approvals {
  constructor(private readonly connection: Connection) {}

  /**
   * Lists pending approvals. `all` adds the decided and expired ones. `unused` lists the pending and approved
   * ones whose request has not run. Both default to false, and `limit` to 1000.
   */
  async list({ all = false, unused = false, limit = 1000 } = {}): Promise<ApprovalListing[]> {
    const query = { all: String(all), unused: String(unused), limit };
    return (await sendForJson<{ approvals: ApprovalListing[] }>(this.connection, '/v1/approvals', { query }))
      .approvals;
  }

  get(id: string, wait?: string): Promise<Approval> {
    return sendForJson(this.connection, pathOf(id), { query: { wait } });
  }

  approve(id: string, reason?: string): Promise<Approval> {
    return sendForJson(this.connection, pathOf(id, '/approve'), { method: 'POST', json: { reason } });
  }

  /** Denies a request. If it was already approved, this also revokes its tickets. */
  deny(id: string, reason?: string): Promise<Approval> {
    return sendForJson(this.connection, pathOf(id, '/deny'), { method: 'POST', json: { reason } });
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
