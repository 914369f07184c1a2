import { z } from 'zod';
import { parseDuration } from '../../shared/duration.js';
import { WritError } from '../../shared/errors.js';
import { shortName } from '../../shared/fields.js';
import { jsonBytes } from '../../shared/json.js';
import { limits } from '../../shared/limits.js';
import { loginState, type ProfileAddress } from '../../shared/profile.js';
import { formatBytes } from '../../shared/text.js';
import { timeIn } from '../../stores/ledger/database/tables.js';
import { recordInAudit, requireOpenTenant, requireRole } from '../auth.js';
import { jsonBody } from '../body.js';
import type { ApiContext } from '../context.js';
import { user } from '../parameters.js';
import { Router } from '../router.js';

const addressFields = { params: { name: shortName.describe("The profile's name") }, query: { user } };

async function auditAndRespond(
  context: ApiContext,
  address: ProfileAddress,
  change: 'imported' | 'revoked' | 'removed',
): Promise<Response> {
  await recordInAudit(context, { event: `profile.${change}`, details: address });
  return context.json(address);
}

/** Browser profiles are write-only: no route returns their content. */
export const profileRoutes = new Router()
  .guard('/v1/profiles', requireRole('admin'))
  .add(
    {
      operationId: 'listProfiles',
      method: 'get',
      path: '/v1/profiles',
      summary: 'List browser profiles, without their content',
      responses: { 200: 'Object' },
    },
    async (context, { services: { ledger } }) =>
      context.json({ profiles: await ledger.profiles.list(context.var.caller.tenant) }),
  )
  .add(
    {
      operationId: 'importProfile',
      method: 'put',
      path: '/v1/profiles/{name}',
      summary: 'Store a profile',
      middleware: [requireOpenTenant],
      params: addressFields.params,
      query: { user, ttl: z.string().optional().describe('How long the profile lasts, such as 7d') },
      body: jsonBody('LoginState', loginState, {
        subject: "The profile, as Playwright's storage state,",
        isSecret: true,
      }),
      responses: { 200: 'Object' },
    },
    async (context, { services, params, query: { ttl, ...query }, readBody }) => {
      const { ledger, secrets, profileTtlMs } = services;
      const address = { tenant: context.var.caller.tenant, ...params, ...query };
      const state = await readBody();
      if (jsonBytes(state) > limits.profileBytes)
        throw new WritError(
          'request_too_large',
          `A profile holds at most ${formatBytes(limits.profileBytes)}. Leave out the sites that it does not need.`,
        );
      const ttlMs =
        ttl === undefined ? profileTtlMs : Math.min(parseDuration(ttl, 'ttl'), 1000 * limits.lifetimeSeconds);
      await ledger.profiles.replace(address, await secrets.sealLogin(address, state), timeIn(ttlMs));
      return auditAndRespond(context, address, 'imported');
    },
  )
  .add(
    {
      operationId: 'revokeProfile',
      method: 'post',
      path: '/v1/profiles/{name}/revoke',
      summary: 'Revoke a profile',
      ...addressFields,
      responses: { 200: 'Object' },
    },
    async (context, { services: { ledger }, params, query }) => {
      const address = { tenant: context.var.caller.tenant, ...params, ...query };
      await ledger.profiles.revoke(address);
      return auditAndRespond(context, address, 'revoked');
    },
  )
  .add(
    {
      operationId: 'removeProfile',
      method: 'delete',
      path: '/v1/profiles/{name}',
      summary: 'Remove a profile',
      ...addressFields,
      responses: { 200: 'Object' },
    },
    async (context, { services: { ledger }, params, query }) => {
      const address = { tenant: context.var.caller.tenant, ...params, ...query };
      await ledger.profiles.remove(address);
      return auditAndRespond(context, address, 'removed');
    },
  );
