import { z } from 'zod';
import { WritError } from '../../shared/errors.js';
import { limits } from '../../shared/limits.js';
import { secretName } from '../../shared/secrets/template.js';
import { formatBytes } from '../../shared/text.js';
import { recordInAudit, requireOpenTenant, requireRole } from '../auth.js';
import { jsonBody } from '../body.js';
import { user } from '../parameters.js';
import { Router } from '../router.js';

const secretContent = z.strictObject({
  value: z
    .string()
    .refine(
      (value) => Buffer.byteLength(value) >= limits.shortestSecretBytes,
      `is shorter than ${limits.shortestSecretBytes} bytes, so it could not be told from ordinary text`,
    )
    .refine(
      (value) => Buffer.byteLength(value) <= limits.secretBytes,
      `is longer than ${formatBytes(limits.secretBytes)}`,
    ),
});

const addressFields = { params: { name: secretName.describe("The secret's name") }, query: { user } };

/** Secrets are write-only: no route returns a value. */
export const secretRoutes = new Router()
  .guard('/v1/secrets', requireRole('admin'))
  .add(
    {
      operationId: 'listSecrets',
      method: 'get',
      path: '/v1/secrets',
      summary: 'List secrets, without their values',
      responses: { 200: 'Object' },
    },
    async (context, { services }) =>
      context.json({ secrets: await services.secrets.list(context.var.caller.tenant) }),
  )
  .add(
    {
      operationId: 'setSecret',
      method: 'put',
      path: '/v1/secrets/{name}',
      summary: 'Store a secret',
      middleware: [requireOpenTenant],
      ...addressFields,
      body: jsonBody('Secret', secretContent, { subject: 'The secret', isSecret: true }),
      responses: { 200: 'Object' },
    },
    async (context, { services: { secrets }, params, query, readBody }) => {
      const address = { tenant: context.var.caller.tenant, ...params, ...query };
      const { value } = await readBody();
      await secrets.set(address, value);
      await recordInAudit(context, { event: 'secret.set', details: address });
      return context.json(address);
    },
  )
  .add(
    {
      operationId: 'removeSecret',
      method: 'delete',
      path: '/v1/secrets/{name}',
      summary: 'Remove a secret',
      ...addressFields,
      responses: { 200: 'Object' },
    },
    async (context, { services: { secrets }, params, query }) => {
      const address = { tenant: context.var.caller.tenant, ...params, ...query };
      if (!(await secrets.remove(address)))
        throw new WritError(
          'not_found',
          `There is no such secret ${address.name}. \`writ secret ls\` lists them.`,
        );
      await recordInAudit(context, { event: 'secret.removed', details: address });
      return context.json(address);
    },
  );
