import { DEFAULT_TENANT } from './defaults.js';

export const CONSOLE_PATH = '/console';

/** `gatewayUrl` is the `gateway.url` of writ.yaml. A link holds no login, because models and chat tools read links. */
function linkTo(gatewayUrl: string, tenant: string, section: string, id: string): string {
  const url = new URL(`${CONSOLE_PATH}/${section}/${encodeURIComponent(id)}`, gatewayUrl);
  if (tenant !== DEFAULT_TENANT) url.searchParams.set('tenant', tenant);
  return url.href;
}

export const approvalLink = (gatewayUrl: string, tenant: string, approvalId: string): string =>
  linkTo(gatewayUrl, tenant, 'approvals', approvalId);

/** The operation's page, which is also where an `unknown` is settled. */
export const operationLink = (gatewayUrl: string, tenant: string, operationId: string): string =>
  linkTo(gatewayUrl, tenant, 'operations', operationId);

export interface ConsoleLink {
  url: string;
  expiresAt: string;
  /** The token that the link logs in as. Revoking it ends the link and its session. */
  tokenId: string;
}

/** The one kind of link that logs in. Its secret is in the fragment, which stays out of logs and referrers. */
export const loginLink = (gatewayUrl: string, secret: string): string =>
  new URL(`${CONSOLE_PATH}/login#${secret}`, gatewayUrl).href;
