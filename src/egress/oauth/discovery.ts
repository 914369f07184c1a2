import {
  type AuthorizationServerMetadata,
  checkResourceAllowed,
  discoverAuthorizationServerMetadata,
  discoverOAuthProtectedResourceMetadata,
  extractWWWAuthenticateParams,
  type OAuthProtectedResourceMetadata,
} from '@modelcontextprotocol/client';
import { addressOf } from './login-target.js';
import type { LoginServers } from './servers.js';

export interface Discovered {
  metadata: AuthorizationServerMetadata;
  resource?: string;
  /** The scope that the target asks for. */
  scope?: string;
}

/** Finds a target's authorization server, as the MCP specification says. What writ.yaml names is not looked up. */
export async function discover(servers: LoginServers): Promise<Discovered> {
  const { target } = servers;
  const { issuer, authorizationUrl, tokenUrl, resource: ownResource } = target.oauth ?? {};
  const isMcp = target.kind === 'mcp';
  const challenge = isMcp ? await challengeOf(servers) : {};
  const described =
    isMcp || !(issuer || tokenUrl) ? await describe(servers, challenge.resourceMetadataUrl) : undefined;
  const found = {
    resource: ownResource ?? described?.resource ?? (isMcp ? addressOf(target) : undefined),
    scope: challenge.scope ?? described?.scopes_supported?.join(' '),
  };
  if (authorizationUrl && tokenUrl) {
    const endpoints = { authorization_endpoint: authorizationUrl, token_endpoint: tokenUrl };
    return { ...found, metadata: { issuer: issuer ?? '', response_types_supported: ['code'], ...endpoints } };
  }
  // An MCP server of the first revisions has no resource metadata, and is its own authorization server.
  const server = issuer ?? described?.authorization_servers?.[0] ?? `${target.origin}/`;
  const metadata = await discoverAuthorizationServerMetadata(server, { fetchFn: servers.fetch });
  const advice = 'Set oauth.authorizationUrl, oauth.tokenUrl and oauth.clientId';
  if (!metadata)
    throw new Error(`${server} has no OAuth metadata, and may need no login. If it does: ${advice}`);
  if (!metadata.code_challenge_methods_supported?.includes('S256'))
    throw new Error(`${server} does not say that it supports PKCE. To use it anyway: ${advice}`);
  return { ...found, metadata };
}

/** Asks an MCP server without a token. Its 401 may say where its metadata is, and which scope it needs. */
async function challengeOf(servers: LoginServers): Promise<{ resourceMetadataUrl?: URL; scope?: string }> {
  const answer = await servers.send(addressOf(servers.target), {
    method: 'POST',
    headers: { accept: 'application/json, text/event-stream', 'content-type': 'application/json' },
    body: JSON.stringify({ jsonrpc: '2.0', id: 0, method: 'ping' }),
  });
  answer.destroy();
  const headers = { 'www-authenticate': answer.headers['www-authenticate'] ?? '' };
  return extractWWWAuthenticateParams(new Response(null, { headers }));
}

/** Reads the target's protected resource metadata (RFC 9728), if it has any. */
async function describe(
  servers: LoginServers,
  resourceMetadataUrl?: URL,
): Promise<OAuthProtectedResourceMetadata | undefined> {
  const address = addressOf(servers.target);
  let isAbsent = false;
  const described = await discoverOAuthProtectedResourceMetadata(
    address,
    { resourceMetadataUrl },
    async (url, init) => {
      isAbsent = false;
      const response = await servers.fetch(url, init);
      isAbsent = response.status >= 400 && response.status < 500;
      return response;
    },
  ).catch((error) => {
    if (!isAbsent) throw error;
    return undefined;
  });
  // Otherwise a target could obtain a token that is meant for another service.
  if (
    described &&
    !servers.target.oauth?.resource &&
    !checkResourceAllowed({ requestedResource: address, configuredResource: described.resource })
  )
    throw new Error(
      `${address} says that it is another resource, ${described.resource}. If that is right, set oauth.resource`,
    );
  return described;
}
