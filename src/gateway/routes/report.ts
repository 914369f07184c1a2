import { Hono } from 'hono';
import { z } from 'zod';
import { WritError } from '../../shared/errors.js';
import { risks } from '../../shared/ticket.js';
import { timeIn } from '../../stores/ledger/database/tables.js';
import { requireOwner } from '../auth.js';
import type { Api, GatewayDependencies } from '../context.js';
import { queryOf, time } from '../input.js';
import { makeReport } from '../report.js';

const WEEK_MS = 7 * 86_400_000;

export function reportRoutes({ ledger, prices }: GatewayDependencies): Hono<Api> {
  return new Hono<Api>().get('/', async (context) => {
    const { allTenants, ...window } = queryOf(context, {
      since: time.default(() => timeIn(-WEEK_MS)),
      until: time.default(() => timeIn(1)),
      risk: z.enum(risks).optional(),
      allTenants: z.stringbool().default(false),
    });
    if (window.since >= window.until)
      throw new WritError(
        'invalid_request',
        `The window ends (${window.until}) before it begins (${window.since}). Correct since or until.`,
      );
    if (allTenants) await requireOwner(context, async () => {});
    const tenant = allTenants ? undefined : context.var.caller.tenant;
    return context.json(await makeReport(ledger.statistics, { ...window, tenant }, prices));
  });
}
