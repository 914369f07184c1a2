import { generateKeyPairSync } from 'node:crypto';
import http from 'node:http';
import https from 'node:https';
import { text } from 'node:stream/consumers';
import Provider from 'oidc-provider';
import { onLoopback } from '../network/sites.js';

/**
 * A real authorization server, oidc-provider, which rotates refresh tokens and ends a login whose token comes twice.
 * `account` is the person at the browser, who agrees to everything. Its issuer is `origin`, or else its address.
 */
export async function startAuthorizationServer({ origin, tls, clients = [] } = {}) {
  const listening = await onLoopback(tls ? https.createServer(tls) : http.createServer());
  const issuer = origin ?? `http://${listening.address}`;
  const state = { account: 'ada', lifetimeSeconds: 3600, seen: [], issued: [], mishaps: [] };
  const key = generateKeyPairSync('rsa', { modulusLength: 2048 }).privateKey.export({ format: 'jwk' });
  const provider = new Provider(issuer, {
    clients,
    jwks: { keys: [key] },
    cookies: { keys: ['not a secret'] },
    scopes: ['openid', 'offline_access', 'orders'],
    features: {
      devInteractions: { enabled: false },
      registration: { enabled: true },
      revocation: { enabled: true },
      resourceIndicators: { getResourceServerInfo: (_, audience) => ({ audience, scope: 'orders' }) },
    },
    pkce: { required: () => true },
    rotateRefreshToken: true,
    findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
    ttl: {
      AccessToken: () => state.lifetimeSeconds,
      ...Object.fromEntries(['Grant', 'Interaction', 'RefreshToken', 'Session'].map((kind) => [kind, 3600])),
    },
  });
  provider.use(async (context, next) => {
    const mishap = context.path === '/token' && state.mishaps.shift();
    if (mishap === 'unavailable') return Object.assign(context, { status: 503 });
    if (typeof mishap === 'function') await mishap();
    await next();
    if (context.path !== '/token') return;
    state.seen.push({ ...context.oidc.body, status: context.status });
    state.issued.push(...[context.body.access_token, context.body.refresh_token].filter(Boolean));
    if (mishap === 'drop') context.socket.destroy();
  });

  async function agree(request, response) {
    const { params } = await provider.interactionDetails(request, response);
    if (!state.account) return provider.interactionFinished(request, response, { error: 'access_denied' });
    const grant = new provider.Grant({ accountId: state.account, clientId: params.client_id });
    grant.addOIDCScope(params.scope);
    if (params.resource) grant.addResourceScope(params.resource, 'orders');
    const result = { login: { accountId: state.account }, consent: { grantId: await grant.save() } };
    return provider.interactionFinished(request, response, result);
  }
  const handle = provider.callback();
  listening.server.on('request', (request, response) =>
    (request.url.startsWith('/interaction/') ? agree : handle)(request, response),
  );

  return Object.assign(state, listening, {
    issuer,
    refreshes: () => state.seen.filter(({ grant_type }) => grant_type === 'refresh_token'),
    /** What a resource server learns about a request's token. Undefined for one that is not valid. */
    tokenOf: ({ headers }) => provider.AccessToken.find(headers.authorization?.replace('Bearer ', '')),
    /** Revokes every token of these kinds, such as `AccessToken`. */
    async revoke(...kinds) {
      for (const kind of kinds)
        for (const value of state.issued) await (await provider[kind].find(value))?.destroy();
    },
    /** Follows a login link as a browser does, and returns the address outside this server that it leads to. */
    async browse(link) {
      const cookies = new Map();
      let url = new URL(link);
      while (url.origin === issuer) {
        const headers = { host: url.host, cookie: [...cookies.values()].join('; ') };
        const options = { host: '127.0.0.1', port: listening.port, path: url.pathname + url.search, headers };
        const answer = await new Promise((resolve, reject) =>
          (tls ? https : http).get({ ...options, ca: tls?.ca }, resolve).on('error', reject),
        );
        const body = await text(answer);
        if (!answer.headers.location) throw new Error(`The login page says: ${body}`);
        for (const cookie of answer.headers['set-cookie'] ?? [])
          cookies.set(cookie.split('=')[0], cookie.split(';')[0]);
        url = new URL(answer.headers.location, url);
      }
      return url;
    },
  });
}
