import { createHmac } from 'node:crypto';
import { approvalLink } from '../shared/console-links.js';
import type { Approvals } from '../stores/ledger/access/approvals.js';

const ANSWER_WITHIN_MS = 5000;
const LONGEST_PAUSE_MS = 300_000;

export interface Webhook {
  url: string;
  secret?: string;
  /** Whether the body has the approval's summary. Defaults to false, since an input may be private. */
  includeSummary?: boolean;
}

/** Posts the next pending approval to the webhook. A failed post is retried until the approval is decided. */
export async function announceNext(
  approvals: Approvals,
  { url, secret, includeSummary }: Webhook,
  gatewayUrl: string,
  signal: AbortSignal,
): Promise<void> {
  const pauseFor = (ageMs: number): number => Math.min(ANSWER_WITHIN_MS + 1000 + ageMs / 2, LONGEST_PAUSE_MS);
  const approval = await approvals.nextToAnnounce(pauseFor, signal);
  if (!approval) return;
  const { approvalId, identity } = approval;
  const link = approvalLink(gatewayUrl, identity.tenant, approvalId);
  // Put nothing that a caller wrote in `text`, because chat tools render it as markup.
  const text = `Writ waits for an approval: ${link} or: writ approvals show ${approvalId} --tenant ${identity.tenant}`;
  const body = JSON.stringify({
    event: 'approval.requested',
    text,
    approval: { ...approval, summary: includeSummary ? approval.summary : undefined, url: link },
  });
  const headers = new Headers({ 'Content-Type': 'application/json' });
  const time = Math.floor(Date.now() / 1000);
  if (secret)
    headers.set(
      'Writ-Signature',
      `t=${time},v1=${createHmac('sha256', secret).update(`${time}.${body}`).digest('hex')}`,
    );
  const response = await fetch(url, {
    method: 'POST',
    headers,
    body,
    redirect: 'error',
    signal: AbortSignal.timeout(ANSWER_WITHIN_MS),
  });
  await response.body?.cancel();
  if (!response.ok) throw new Error(`The webhook answered ${response.status} to approval ${approvalId}`);
  await approvals.markAnnounced(approvalId);
}
