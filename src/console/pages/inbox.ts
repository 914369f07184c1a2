import { Hono } from 'hono';
import { html } from 'hono/html';
import type { ApprovalListing } from '../../shared/approval.js';
import { page } from '../views/layout.js';
import { empty, live, table, time } from '../views/parts.js';
import { line } from '../views/text.js';
import type { Pages } from '../visit.js';

export const inboxRoutes = new Hono<Pages>().get('/', async (context) => {
  const { approvals } = await context.var.visit.get<{ approvals: ApprovalListing[] }>('/v1/approvals');
  const rows = approvals.reverse().map(({ operationId, createdAt }) => [line(operationId), time(createdAt)]);
  return page(
    context,
    { title: 'Inbox', tab: 'Inbox' },
    html`<h1>Inbox</h1>`,
    live('inbox', rows.length > 0 ? table(['Request', 'Asked'], rows) : empty('Nothing is waiting')),
  );
});
