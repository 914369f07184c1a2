import type { MiddlewareHandler } from 'hono';
import type { AuditFact } from '../shared/audit.js';
import { WritError } from '../shared/errors.js';
import { tenantName } from '../shared/fields.js';
import type { Role } from '../shared/record.js';
import { validate } from '../shared/validate.js';
import { actorOf, type Tokens } from '../stores/ledger/access/tokens.js';
import type { Ledger } from '../stores/ledger/ledger.js';
import type { Api, ApiContext } from './context.js';

/** Every route works within one tenant: the token's, or the one that the owner names. */
export function authenticate(tokens: Tokens): MiddlewareHandler<Api> {
  return async (context, next) => {
    const token = /^Bearer +(\S+)$/i.exec(context.req.header('Authorization') ?? '')?.[1];
    const caller = token && (await tokens.find(token));
    if (!token || !caller) {
      throw new WritError(
        'unauthenticated',
        'Send a valid bearer token. `writ status` and `writ token create` give one.',
      );
    }
    const named = context.req.header('Writ-Tenant') ?? caller.tenant;
    const tenant = validate(tenantName, named, 'invalid_request', 'The tenant');
    if (caller.role !== 'owner') assertOwnTenant(caller.tenant, tenant);
    context.set('caller', { ...caller, tenant });
    await next();
  };
}

export function assertOwnTenant(own: string, named: string | undefined): void {
  if (named === undefined || named === own) return;
  throw new WritError(
    'forbidden',
    `This call acts for tenant ${own}, not ${named}. Use a token of that tenant.`,
  );
}

export function isAdmin(context: ApiContext): boolean {
  return ['admin', 'owner'].includes(context.var.caller.role);
}

/** Admins may do whatever another role may. */
export function requireRole(role: Role): MiddlewareHandler<Api> {
  return async (context, next) => {
    if (context.var.caller.role !== role && !isAdmin(context)) {
      throw new WritError('forbidden', `This needs a token with the role ${role}. Ask an admin for one.`);
    }
    await next();
  };
}

/** For what touches every tenant. */
export const requireOwner: MiddlewareHandler<Api> = async (context, next) => {
  if (context.var.caller.role !== 'owner')
    throw new WritError(
      'forbidden',
      "This needs the installation's own token, which `writ token owner` prints.",
    );
  await next();
};

/** For what a route does to the caller's tenant, outside any transaction that would write the entry itself. */
export function record(
  { audit }: Ledger,
  context: ApiContext,
  fact: Omit<AuditFact, 'actor'>,
): Promise<void> {
  const { caller } = context.var;
  return audit.append(caller.tenant, { ...fact, actor: actorOf(caller) });
}

/** For a route that adds to a tenant, which would leave something behind a purge. */
export function requireOpenTenant({ purges }: Ledger): MiddlewareHandler<Api> {
  return async (context, next) => {
    await purges.assertOpen(context.var.caller.tenant);
    await next();
  };
}
