import type { MiddlewareHandler } from 'hono';
import type { AuditFact } from '../shared/audit.js';
import { WritError } from '../shared/errors.js';
import { tenantName } from '../shared/fields.js';
import type { Role } from '../shared/record.js';
import { validate } from '../shared/validate.js';
import { actorOf } from '../stores/ledger/access/tokens.js';
import type { Api, ApiContext } from './context.js';

/**
 * Checks the bearer token and sets `caller`. Every call acts for one tenant: the token's own or, for the
 * owner's token, the tenant in the Writ-Tenant header.
 */
export const authenticate: MiddlewareHandler<Api> = async (context, next) => {
  const token = /^Bearer +(\S+)$/i.exec(context.req.header('Authorization') ?? '')?.[1];
  const caller =
    context.env?.sessionCaller ?? (token && (await context.var.services.ledger.tokens.find(token)));
  if (!caller) {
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

/** Throws `forbidden` if a request names a tenant other than the one that the caller acts for. */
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

/** Requires a role. Admins and the owner pass every role check. */
export function requireRole(role: Role): MiddlewareHandler<Api> {
  return async (context, next) => {
    if (context.var.caller.role !== role && !isAdmin(context)) {
      throw new WritError('forbidden', `This needs a token with the role ${role}. Ask an admin for one.`);
    }
    await next();
  };
}

/** Requires the installation owner's token. Use it for routes that affect every tenant. */
export const requireOwner: MiddlewareHandler<Api> = async (context, next) => {
  if (context.var.caller.role !== 'owner')
    throw new WritError(
      'forbidden',
      "This needs the installation's own token, which `writ token owner` prints.",
    );
  await next();
};

/** Appends to the caller's audit log. Use it for a change whose store does not write its own audit entry. */
export function recordInAudit(context: ApiContext, fact: Omit<AuditFact, 'actor'>): Promise<void> {
  const { caller, services } = context.var;
  return services.ledger.audit.append(caller.tenant, { ...fact, actor: actorOf(caller) });
}

/** Refuses new data for a tenant that is being purged, since the purge could miss that data. */
export const requireOpenTenant: MiddlewareHandler<Api> = async (context, next) => {
  const { caller, services } = context.var;
  await services.ledger.purges.assertOpen(caller.tenant);
  await next();
};
