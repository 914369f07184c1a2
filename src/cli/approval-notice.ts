import type { ApprovalRequired } from '../client/approvals.js';
import { printLines } from './print.js';

/** Prints, on stderr, that the command is waiting for an approval. */
export function printApprovalNotice({
  pending: { approvalId, reasons, expiresAt, url },
}: ApprovalRequired): void {
  const lines = [
    `writ: waiting for approval ${approvalId} until ${expiresAt}: ${reasons.join('; ')}`,
    `  An approver decides at ${url} or starts with \`writ approvals show ${approvalId}\`.`,
  ];
  printLines(lines, 'stderr').catch(() => {});
}
