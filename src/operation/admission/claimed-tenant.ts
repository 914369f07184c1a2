import { DEFAULT_TENANT } from '../../shared/defaults.js';
import { tenantName } from '../../shared/fields.js';
import { isObject } from '../../shared/json.js';
import { peekClaim } from '../../shared/peek-claim.js';

export const ticketIn = (request: unknown): unknown => isObject(request) && request.authorizationTicket;

/**
 * The tenant that an unverified request names. It grants nothing, and only decides under which tenant the request is
 * logged.
 */
export function claimedTenantOf(request: unknown): string {
  const named = isObject(request) && isObject(request.identity) ? request.identity.tenant : undefined;
  return tenantName.safeParse(named ?? peekClaim(ticketIn(request), 'tenant')).data ?? DEFAULT_TENANT;
}
