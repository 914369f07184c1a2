import type { ApprovalRequired } from '../client/approvals.js';
import { printLines } from './print.js';

/** For a command that waits for the decision. */
export function noteApproval({ pending: { approvalId, reasons, expiresAt } }: ApprovalRequired): void {
  const lines = [
    `writ: waiting for approval ${approvalId} until ${expiresAt}: ${reasons.join('; ')}`,
    `  An approver reads it with \`writ approvals show ${approvalId}\`, and then approves or denies it.`,
  ];
  printLines(lines, 'stderr').catch(() => {});
}
