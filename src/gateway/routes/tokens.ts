import { Hono } from 'hono';
import { z } from 'zod';
import { roles } from '../../shared/record.js';
import { validate } from '../../shared/validate.js';
import { newToken } from '../../stores/ledger/tokens.js';
import { requireRole } from '../auth.js';
import type { Api, GatewayDependencies } from '../context.js';
import { jsonBody } from '../input.js';

const order = z.strictObject({ role: z.enum(roles) });

export function tokenRoutes({ ledger }: GatewayDependencies): Hono<Api> {
  return new Hono<Api>().post('/', requireRole('admin'), async (context) => {
    const { role } = validate(order, await jsonBody(context), 'invalid_request', 'The body');
    const { tenant } = context.var.caller;
    const token = newToken();
    await ledger.tokens.add(token, { tenant, role });
    return context.json({ token, tenant, role }, 201);
  });
}
