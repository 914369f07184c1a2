import { Hono } from 'hono';
import { html } from 'hono/html';
import type { ApprovalListing } from '../../shared/approval.js';
import type { FoundOperation, OperationPage } from '../../shared/record.js';
import { type Pages, path, type Viewer } from '../viewer.js';
import { page } from '../views/layout.js';
import { askerView, titleOf } from '../views/names.js';
import { operationPath } from '../views/operation-link.js';
import { badge, empty, live, notice, time } from '../views/parts.js';
import { type Content, type Html, line } from '../views/text.js';

/** The most that the API lists at once. */
const MAX_FETCHED = 1000;
const MAX_SHOWN = 100;

interface Item {
  page: string;
  title: string;
  detail: string;
  label: Html;
  asker: Html;
  since: string;
}

function itemOfApproval({ approvalId, summary, grant, identity, createdAt }: ApprovalListing): Item {
  return {
    page: path`/console/approvals/${approvalId}`,
    title: titleOf(summary.action, grant.targets),
    detail: summary.input,
    label: badge('Needs approval', 'busy'),
    asker: askerView(identity),
    since: createdAt,
  };
}

function itemOfUnknown(operation: FoundOperation): Item {
  const { operationId, capability, actionType, targets, summary, createdAt } = operation;
  return {
    page: operationPath(operationId),
    title: titleOf(capability ?? actionType, targets),
    detail: summary,
    label: badge('Outcome unknown', 'warn'),
    asker: askerView(operation),
    since: createdAt,
  };
}

/** An unknown step makes its call unknown too, and the call's page shows the step. So the call alone is listed. */
function withoutSteps(operations: FoundOperation[]): FoundOperation[] {
  const calls = operations.filter(({ actionType }) => actionType === 'capability');
  const isStep = ({ actionType, capability, operationId }: FoundOperation): boolean =>
    actionType !== 'capability' &&
    calls.some((call) => call.capability === capability && operationId.startsWith(`${call.operationId}.`));
  return operations.filter((operation) => !isStep(operation));
}

function itemView(viewer: Viewer, { page, title, detail, label, asker, since }: Item): Html {
  return html`<li>
    <div><a href="${viewer.href(page)}">${line(title)}</a><p>${line(detail, 240)}</p><p class="muted">${asker} · ${time(since)}</p></div>
    <div>${label}</div>
  </li>`;
}

function listView(viewer: Viewer, items: Item[], isPartial: boolean): Content {
  if (items.length === 0)
    return empty(
      'Nothing is waiting',
      'Requests that need approval, and outcomes that are unknown, appear here by themselves.',
    );
  return [
    isPartial &&
      notice(
        'warn',
        `So much is waiting that only the newest ${MAX_FETCHED} of each kind were read. Older items appear as these are settled.`,
      ),
    html`<ol class="inbox">${items.slice(0, MAX_SHOWN).map((item) => itemView(viewer, item))}</ol>`,
    items.length > MAX_SHOWN &&
      html`<p class="muted">${items.length - MAX_SHOWN} newer items follow these.</p>`,
  ];
}

export const inboxRoutes = new Hono<Pages>().get('/', async (context) => {
  const { viewer } = context.var;
  const [{ approvals }, { operations, next }] = await Promise.all([
    viewer.get<{ approvals: ApprovalListing[] }>('/v1/approvals', { limit: MAX_FETCHED }),
    viewer.get<OperationPage>('/v1/operations', { status: 'unknown', limit: MAX_FETCHED }),
  ]);
  const items = [...approvals.map(itemOfApproval), ...withoutSteps(operations).map(itemOfUnknown)];
  items.sort((one, other) => Date.parse(one.since) - Date.parse(other.since));
  return page(
    context,
    { title: items.length > 0 ? `Inbox (${items.length})` : 'Inbox', tab: 'Inbox' },
    html`<div class="row spread"><h1>Inbox</h1>${viewer.has('admin') && html`<a href="${viewer.href('/console/invite')}">Invite an approver</a>`}</div>`,
    !viewer.has('approver') && notice('neutral', 'You can read these, but deciding takes the role approver.'),
    live(
      'inbox',
      html`<div class="card">${listView(viewer, items, next !== undefined || approvals.length === MAX_FETCHED)}</div>`,
    ),
  );
});
