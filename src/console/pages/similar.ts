import { isDeepStrictEqual } from 'node:util';
import { html } from 'hono/html';
import { pairsOf } from '../../policy/describe-call.js';
import type { Approval } from '../../shared/approval.js';
import type { OperationPage, OperationRecord } from '../../shared/record.js';
import { timeIn } from '../../stores/ledger/database/tables.js';
import { path, type Viewer } from '../viewer.js';
import { capabilityOf } from '../views/action.js';
import { operationPath } from '../views/operation-link.js';
import { badge, section, time } from '../views/parts.js';
import { type Html, line } from '../views/text.js';

const WEEK_MS = 7 * 86_400_000;
const MAX_SEARCHED = 100;
const MAX_SHOWN = 5;

/** The latest operations of the same capability or action type at the same target. A repeat is marked. */
export async function similarSection(viewer: Viewer, approval: Approval): Promise<Html> {
  const { actionType, summary, grant, request } = approval;
  const query = { target: grant.targets[0], since: timeIn(-WEEK_MS), limit: MAX_SEARCHED };
  const { operations } = await viewer.get<OperationPage>('/v1/operations', query);
  const similar = operations
    .filter((one) => one.actionType === actionType && (one.capability ?? actionType) === summary.action)
    .filter(({ operationId, status }) => operationId !== approval.operationId && status !== 'rejected')
    .slice(0, MAX_SHOWN);
  const items: Html[] = [];
  for (const { operationId, status, createdAt } of similar) {
    const record = await viewer.get<OperationRecord>(path`/v1/operations/${operationId}/record`);
    const isSame = isDeepStrictEqual(record.request.actionPayload, request.actionPayload);
    const label =
      pairsOf(capabilityOf(record.routes?.[0])?.input ?? record.request.actionPayload) || operationId;
    items.push(html`<li>
      <div><a href="${viewer.href(operationPath(operationId))}">${line(label)}</a><p class="muted">${line(record.identity.subject, 60)} · ${time(createdAt)}</p></div>
      <div>${isSame && badge('Same input', 'warn')} ${badge(status)}</div>
    </li>`);
  }
  return section(
    'Similar recent operations',
    items.length > 0 ? html`<ol class="inbox">${items}</ol>` : html`<p class="muted">None found.</p>`,
  );
}
