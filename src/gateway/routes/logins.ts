import { z } from 'zod';
import { KiB } from '../../shared/limits.js';
import { redirectUri } from '../../shared/network/authorization.js';
import { TARGET_NAME } from '../../shared/network/rule.js';
import { recordInAudit, requireOpenTenant, requireRole } from '../auth.js';
import { jsonBody } from '../body.js';
import { user } from '../parameters.js';
import { Router } from '../router.js';

const ownerFields = {
  params: { target: z.string().regex(TARGET_NAME, "is not a target's name").describe("The target's name") },
  query: { user },
};
const loginStart = z.strictObject({
  redirectUri,
  scope: z
    .string()
    .trim()
    .min(1)
    .max(8 * KiB)
    .optional(),
});
const loginEnd = z.strictObject({ pending: z.string().max(256 * KiB), response: z.string().max(64 * KiB) });

/** OAuth logins to targets. No route returns a token. */
export const loginRoutes = new Router()
  .guard('/v1/logins', requireRole('admin'))
  .add(
    {
      operationId: 'beginLogin',
      method: 'post',
      path: '/v1/logins/{target}',
      summary: 'Start an OAuth login to a target, and get the link to open',
      middleware: [requireOpenTenant],
      ...ownerFields,
      body: jsonBody('LoginStart', loginStart, { subject: 'The login' }),
      responses: { 200: 'Object' },
    },
    async (context, { services, params, query, readBody }) => {
      const owner = { tenant: context.var.caller.tenant, ...params, ...query };
      return context.json(await (await services.loginFlow()).begin(owner, await readBody()));
    },
  )
  .add(
    {
      operationId: 'finishLogin',
      method: 'put',
      path: '/v1/logins/{target}',
      summary: 'Finish a login with the query that the browser was redirected with',
      middleware: [requireOpenTenant],
      ...ownerFields,
      body: jsonBody('LoginEnd', loginEnd, { subject: 'The login', isSecret: true }),
      responses: { 200: 'Object' },
    },
    async (context, { services, params, query, readBody }) => {
      const owner = { tenant: context.var.caller.tenant, ...params, ...query };
      const done = await (await services.loginFlow()).finish(owner, await readBody());
      await recordInAudit(context, { event: 'login.stored', details: owner });
      return context.json({ ...owner, ...done });
    },
  )
  .add(
    {
      operationId: 'removeLogin',
      method: 'delete',
      path: '/v1/logins/{target}',
      summary: 'Remove a login, and revoke its tokens',
      ...ownerFields,
      responses: { 200: 'Object' },
    },
    async (context, { services, params, query }) => {
      const owner = { tenant: context.var.caller.tenant, ...params, ...query };
      const details = { ...owner, ...(await (await services.loginFlow()).logout(owner)) };
      await recordInAudit(context, { event: 'login.removed', details });
      return context.json(details);
    },
  );
