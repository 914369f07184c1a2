import { Hono } from 'hono';
import { WritError } from '../../shared/errors.js';
import { identifier } from '../../shared/fields.js';
import { secretName } from '../../shared/secrets/template.js';
import { validate } from '../../shared/validate.js';
import type { SecretAddress } from '../../stores/secrets.js';
import { record, requireOpenTenant, requireRole } from '../auth.js';
import { secretContent } from '../bodies.js';
import type { Api, ApiContext, GatewayDependencies } from '../context.js';
import { jsonBody, queryOf } from '../input.js';

function addressOf(context: ApiContext): SecretAddress {
  return {
    tenant: context.var.caller.tenant,
    name: validate(secretName, context.req.param('name'), 'invalid_request', "The secret's name"),
    ...queryOf(context, { user: identifier.optional() }),
  };
}

/** No route gives a value back. */
export function secretRoutes({ secrets, ledger }: GatewayDependencies): Hono<Api> {
  return new Hono<Api>()
    .use(requireRole('admin'))
    .get('/', async (context) => context.json({ secrets: await secrets.list(context.var.caller.tenant) }))
    .put('/:name', requireOpenTenant(ledger), async (context) => {
      const address = addressOf(context);
      const { value } = validate(
        secretContent,
        await jsonBody(context, { isSecret: true }),
        'invalid_request',
        'The secret',
      );
      await secrets.set(address, value);
      await record(ledger, context, { event: 'secret.set', details: address });
      return context.json(address);
    })
    .delete('/:name', async (context) => {
      const address = addressOf(context);
      if (!(await secrets.remove(address)))
        throw new WritError(
          'not_found',
          `There is no such secret ${address.name}. \`writ secret ls\` lists them.`,
        );
      await record(ledger, context, { event: 'secret.removed', details: address });
      return context.json(address);
    });
}
