import { Hono } from 'hono';
import { z } from 'zod';
import { parseDuration } from '../../shared/duration.js';
import { WritError } from '../../shared/errors.js';
import { identifier, shortName } from '../../shared/fields.js';
import { jsonBytes } from '../../shared/json.js';
import { limits } from '../../shared/limits.js';
import { loginState, type ProfileAddress } from '../../shared/profile.js';
import { formatBytes } from '../../shared/text.js';
import { validate } from '../../shared/validate.js';
import { timeIn } from '../../stores/ledger/database/tables.js';
import { record, requireOpenTenant, requireRole } from '../auth.js';
import type { Api, ApiContext, GatewayDependencies } from '../context.js';
import { jsonBody, queryOf } from '../input.js';

function addressOf(context: ApiContext): ProfileAddress {
  return {
    tenant: context.var.caller.tenant,
    name: validate(shortName, context.req.param('name'), 'invalid_request', "The profile's name"),
    ...queryOf(context, { user: identifier.optional() }),
  };
}

/** No route gives a profile's content back. */
export function profileRoutes({ ledger, secrets, profileTtlMs }: GatewayDependencies): Hono<Api> {
  const { profiles } = ledger;
  const done = async (context: ApiContext, what: 'imported' | 'revoked' | 'removed'): Promise<Response> => {
    await record(ledger, context, { event: `profile.${what}`, details: addressOf(context) });
    return context.json(addressOf(context));
  };
  return new Hono<Api>()
    .use(requireRole('admin'))
    .get('/', async (context) => context.json({ profiles: await profiles.list(context.var.caller.tenant) }))
    .put('/:name', requireOpenTenant(ledger), async (context) => {
      const address = addressOf(context);
      const { ttl } = queryOf(context, { ttl: z.string().optional() });
      const state = validate(
        loginState,
        await jsonBody(context, { isSecret: true }),
        'invalid_request',
        "The profile, as Playwright's storage state,",
      );
      if (jsonBytes(state) > limits.profileBytes)
        throw new WritError(
          'request_too_large',
          `A profile holds at most ${formatBytes(limits.profileBytes)}. Leave out the sites that it does not need.`,
        );
      const lastsMs =
        ttl === undefined ? profileTtlMs : Math.min(parseDuration(ttl, 'ttl'), 1000 * limits.lifetimeSeconds);
      await profiles.replace(address, await secrets.sealLogin(address, state), timeIn(lastsMs));
      return done(context, 'imported');
    })
    .post('/:name/revoke', async (context) => {
      await profiles.revoke(addressOf(context));
      return done(context, 'revoked');
    })
    .delete('/:name', async (context) => {
      await profiles.remove(addressOf(context));
      return done(context, 'removed');
    });
}
