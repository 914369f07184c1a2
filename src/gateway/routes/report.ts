import { z } from 'zod';
import { WritError } from '../../shared/errors.js';
import { risks } from '../../shared/ticket.js';
import { timeIn } from '../../stores/ledger/database/tables.js';
import { requireOwner } from '../auth.js';
import { flag, time } from '../parameters.js';
import { makeReport } from '../report.js';
import { Router } from '../router.js';

const WEEK_MS = 7 * 86_400_000;

export const reportRoutes = new Router().add(
  {
    operationId: 'getReport',
    method: 'get',
    path: '/v1/report',
    summary: 'Get the figures of `writ report`',
    query: {
      since: time('From this time on. Default: a week ago'),
      until: time('Up to this time. Default: now'),
      risk: z.enum(risks).optional().describe('Only operations of this risk'),
      allTenants: flag("Include every tenant, which needs the owner's token"),
    },
    responses: { 200: 'Object' },
  },
  async (context, { services: { ledger, prices }, query }) => {
    const { allTenants, since = timeIn(-WEEK_MS), until = timeIn(1), ...filter } = query;
    const window = { since, until, ...filter };
    if (window.since >= window.until)
      throw new WritError(
        'invalid_request',
        `The window ends (${window.until}) before it begins (${window.since}). Correct since or until.`,
      );
    if (allTenants) await requireOwner(context, async () => {});
    const tenant = allTenants ? undefined : context.var.caller.tenant;
    return context.json(await makeReport(ledger.statistics, { ...window, tenant }, prices));
  },
);
