import type { ApprovalRequired } from '../client/approvals.js';
import { printLines } from './print.js';

/** Prints, on stderr, that the command is waiting for an approval. */
export function printApprovalNotice({ pending: { approvalId, reasons, expiresAt } }: ApprovalRequired): void {
  const lines = [
    `writ: waiting for approval ${approvalId} until ${expiresAt}: ${reasons.join('; ')}`,
    `  An approver reads it with \`writ approvals show ${approvalId}\`, and then approves or denies it.`,
  ];
  printLines(lines, 'stderr').catch(() => {});
}
