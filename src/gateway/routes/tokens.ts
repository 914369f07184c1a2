import { Hono } from 'hono';
import { WritError } from '../../shared/errors.js';
import { validate } from '../../shared/validate.js';
import { newToken, TOKEN_BYTES } from '../../stores/ledger/access/tokens.js';
import { requireOpenTenant, requireRole } from '../auth.js';
import { tokenRequest } from '../bodies.js';
import type { Api, GatewayDependencies } from '../context.js';
import { idempotencyIdOf, jsonBody } from '../input.js';

export function tokenRoutes({ ledger, secrets }: GatewayDependencies): Hono<Api> {
  const { tokens } = ledger;
  return new Hono<Api>()
    .use(requireRole('admin'))
    .post('/', requireOpenTenant(ledger), async (context) => {
      const { role, name } = validate(tokenRequest, await jsonBody(context), 'invalid_request', 'The body');
      const { caller } = context.var;
      const idempotencyId = idempotencyIdOf(context, { role, name });
      // Only a token's hash is kept, so a retry gets the same one by deriving it again.
      const token =
        idempotencyId && newToken(Buffer.from(secrets.derive(`token ${idempotencyId}`, TOKEN_BYTES), 'hex'));
      return context.json(
        { ...(await tokens.create(caller, role, name, token)), tenant: caller.tenant },
        201,
      );
    })
    .get('/', async (context) => context.json({ tokens: await tokens.list(context.var.caller.tenant) }))
    .delete('/:id', async (context) => {
      const { caller } = context.var;
      const tokenId = context.req.param('id');
      if (await tokens.revoke(caller, tokenId)) return context.json({ tokenId, revoked: true });
      throw new WritError(
        'not_found',
        `Tenant ${caller.tenant} has no such token. \`writ token ls\` lists their ids.`,
      );
    });
}
