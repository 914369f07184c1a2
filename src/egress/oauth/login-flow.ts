import { randomBytes } from 'node:crypto';
import {
  type AuthorizationServerMetadata,
  computeScopeUnion,
  type OAuthClientInformationMixed,
  registerClient,
  selectClientAuthMethod,
  startAuthorization,
  validateAuthorizationResponseIssuer,
} from '@modelcontextprotocol/client';
import { messageOf, WritError } from '../../shared/errors.js';
import { ownValue } from '../../shared/json.js';
import { LOGIN_WITHIN_MS, type LoginBegun, type LoginDone } from '../../shared/network/authorization.js';
import { oneLine } from '../../shared/text.js';
import { retryThroughOutage } from '../../stores/ledger/database/outage.js';
import {
  type LoginClient,
  type LoginOwner,
  type TargetLogin,
  TargetLogins,
} from '../../stores/target-logins.js';
import { discover } from './discovery.js';
import { bindingOf, isPast, type LoginTarget, loginCommand, takesLogin } from './login-target.js';
import { type LoginDependencies, LoginServers } from './servers.js';
import { requestTokens, revokeTokens } from './token-endpoint.js';

/** What `finish` needs from `begin`. The caller carries it, encrypted, so that any gateway can finish the login. */
interface Pending {
  state: string;
  codeVerifier: string;
  redirectUri: string;
  binding: string;
  client: LoginClient;
  scope?: string;
  issuer?: string;
  isIssuerPromised: boolean;
  expiresAt: number;
}

const AUTHENTICATIONS = { client_secret_basic: 'basic', client_secret_post: 'body', none: 'none' } as const;

/** Logs in to a target by OAuth's authorization code grant, with PKCE. */
export class LoginFlow {
  readonly #logins: TargetLogins;

  constructor(private readonly deps: LoginDependencies) {
    this.#logins = new TargetLogins(deps.secrets);
  }

  /** Returns the link that a person must open. */
  begin(owner: LoginOwner, asked: { redirectUri: string; scope?: string }): Promise<LoginBegun> {
    return this.#attempt(owner, async (servers) => {
      const { oauth } = servers.target;
      const redirectUri = oauth?.redirectUri ?? asked.redirectUri;
      const { metadata, resource, scope: wanted } = await discover(servers);
      for (const url of [metadata.authorization_endpoint, metadata.token_endpoint]) servers.check(url);
      const chosen = asked.scope ?? oauth?.scope ?? wanted;
      // An OpenID provider gives a refresh token only for this scope.
      const offline = chosen && metadata.scopes_supported?.find((name) => name === 'offline_access');
      const scope = computeScopeUnion(chosen, offline);
      const clientInformation = await clientAt(servers, metadata, redirectUri, scope);
      const state = randomBytes(32).toString('base64url');
      const { authorizationUrl, codeVerifier } = await startAuthorization(metadata.authorization_endpoint, {
        metadata,
        clientInformation,
        redirectUrl: redirectUri,
        scope,
        state,
        resource,
      });
      for (const [name, value] of Object.entries(oauth?.parameters ?? {}))
        authorizationUrl.searchParams.set(name, value);
      const method = selectClientAuthMethod(
        clientInformation,
        metadata.token_endpoint_auth_methods_supported ?? [],
      );
      const pending: Pending = {
        state,
        codeVerifier,
        redirectUri,
        scope,
        binding: bindingOf(servers.target),
        client: {
          tokenUrl: metadata.token_endpoint,
          revocationUrl:
            'revocation_endpoint' in metadata ? (metadata.revocation_endpoint as string) : undefined,
          resource,
          clientId: clientInformation.client_id,
          clientSecret: oauth?.clientId ? undefined : clientInformation.client_secret,
          authentication: (oauth?.clientSecret && oauth.authentication) || AUTHENTICATIONS[method],
        },
        issuer: metadata.issuer || undefined,
        isIssuerPromised: metadata.authorization_response_iss_parameter_supported === true,
        expiresAt: Date.now() + LOGIN_WITHIN_MS,
      };
      const sealed = await this.deps.secrets.sealPending(partsOf(owner), JSON.stringify(pending));
      return { url: authorizationUrl.href, redirectUri, pending: sealed };
    });
  }

  /** Trades the code for tokens, and stores them. `response` is the query that the browser was redirected with. */
  finish(owner: LoginOwner, given: { pending: string; response: string }): Promise<LoginDone> {
    return this.#attempt(owner, async (servers) => {
      const opened = await this.deps.secrets.openPending(partsOf(owner), given.pending);
      const pending: Pending | undefined = opened && JSON.parse(opened);
      if (!pending || isPast(pending.expiresAt) || pending.binding !== bindingOf(servers.target))
        throw new Error("It took too long, or the target's settings have changed");
      const { state: id, binding, client, scope, codeVerifier, redirectUri } = pending;
      const code = codeIn(new URLSearchParams(given.response), pending);
      // A server that sees a code twice revokes its tokens, so a repeated call must not send the code again.
      const stored = await this.#logins.get(owner);
      if (stored?.id === id) return summaryOf(stored);
      const grant = {
        grant_type: 'authorization_code',
        code,
        code_verifier: codeVerifier,
        redirect_uri: redirectUri,
      };
      const tokens = await requestTokens(servers, client, grant);
      // OAuth 2.1 makes a server rotate the refresh tokens of a client that has no secret.
      const login = {
        ...tokens,
        id,
        generation: 0,
        binding,
        client,
        scope,
        rotates: client.authentication === 'none',
      };
      await retryThroughOutage('Saving a login', () => this.#logins.set(owner, login));
      return summaryOf(login);
    });
  }

  /** Forgets a login, and asks its server to revoke the tokens. */
  async logout(owner: LoginOwner): Promise<{ revoked: boolean }> {
    const login = await this.#logins.get(owner);
    if (!(await this.#logins.remove(owner)))
      throw new WritError(
        'not_found',
        `There is no such login to ${owner.target}. \`writ secret ls\` lists the logins.`,
      );
    const target = ownValue(this.deps.settings.targets, owner.target);
    if (!login || !takesLogin(target) || login.binding !== bindingOf(target)) return { revoked: false };
    const revoking = LoginServers.use(this.deps, owner, target, (servers) =>
      revokeTokens(servers, login.client, login),
    );
    return { revoked: await revoking.catch(() => false) };
  }

  async #attempt<T>(owner: LoginOwner, work: (servers: LoginServers) => Promise<T>): Promise<T> {
    return LoginServers.use(this.deps, owner, this.#targetNamed(owner.target), work).catch((error) => {
      if (error instanceof WritError) throw error;
      const cause = oneLine(messageOf(error), 600).replace(/\.$/, '');
      throw new WritError(
        'login_failed',
        `The login to ${owner.target} failed: ${cause}. To try again, run ${loginCommand(owner)}.`,
      );
    });
  }

  #targetNamed(name: string): LoginTarget {
    const target = ownValue(this.deps.settings.targets, name);
    if (takesLogin(target)) return target;
    if (!target)
      throw new WritError(
        'not_found',
        `There is no target ${name}. Add it to writ.yaml, and run \`writ up\`.`,
      );
    throw new WritError(
      'invalid_request',
      `The target ${name} takes no OAuth login. It must be an HTTP target with \`oauth\`, or an MCP target at a URL with no Authorization header.`,
    );
  }
}

const partsOf = ({ tenant, user = '', target }: LoginOwner): string[] => [tenant, user, target];

const summaryOf = ({ refreshToken, expiresAt }: TargetLogin): LoginDone => ({
  refreshes: refreshToken !== undefined,
  expiresAt: expiresAt === undefined ? undefined : new Date(expiresAt).toISOString(),
});

/** The client that writ.yaml names, or else a newly registered one (RFC 7591). */
async function clientAt(
  servers: LoginServers,
  metadata: AuthorizationServerMetadata,
  redirectUri: string,
  scope?: string,
): Promise<OAuthClientInformationMixed> {
  const { clientId, clientSecret } = servers.target.oauth ?? {};
  if (clientId)
    return {
      client_id: await servers.fill(clientId),
      client_secret: clientSecret && (await servers.fill(clientSecret)),
    };
  if (!metadata.registration_endpoint)
    throw new Error(
      `${metadata.issuer} does not register clients by itself. Register one there, and set oauth.clientId`,
    );
  const supported = metadata.token_endpoint_auth_methods_supported ?? ['none'];
  return registerClient(metadata.issuer, {
    metadata,
    scope,
    fetchFn: servers.fetch,
    clientMetadata: {
      client_name: 'Writ',
      application_type: 'native',
      redirect_uris: [redirectUri],
      grant_types: ['authorization_code', 'refresh_token'],
      response_types: ['code'],
      token_endpoint_auth_method: ['none', 'client_secret_basic', 'client_secret_post'].find((one) =>
        supported.includes(one),
      ),
    },
  });
}

/** Checks that the response answers this login and comes from its server (RFC 9207), before anything in it is used. */
function codeIn(response: URLSearchParams, { state, issuer, isIssuerPromised }: Pending): string {
  if (response.get('state') !== state) throw new Error('The response belongs to another login');
  validateAuthorizationResponseIssuer({
    iss: response.get('iss') ?? undefined,
    expectedIssuer: issuer,
    issParameterSupported: isIssuerPromised,
  });
  const code = response.get('code');
  if (code) return code;
  const reasons = ['error', 'error_description'].flatMap((name) => response.get(name) ?? []);
  throw new Error(`The server gave no code (${reasons.join(': ') || 'and no reason'})`);
}
