import type { IncomingMessage } from 'node:http';
import { z } from 'zod';
import { tryParseJson } from '../../shared/json.js';
import { limits, MiB } from '../../shared/limits.js';
import type { LoginClient, Tokens } from '../../stores/target-logins.js';
import { basicAuthorization, USABLE_SHARE } from '../minting.js';
import { type Outgoing, readWhole } from '../upstream.js';
import type { LoginServers } from './servers.js';

/** Statuses from a reverse proxy, behind which the server may have used the grant. */
const UNCLEAR_STATUSES = [502, 504];

const token = z.string().min(limits.shortestSecretBytes).max(limits.secretBytes);
const tokenAnswer = z.object({
  access_token: token.regex(/^[!-~]+$/),
  refresh_token: token.optional().catch(undefined),
  expires_in: z.coerce.number().positive().optional().catch(undefined),
});
/** Only an error's code is ever quoted, because its description may repeat a token. */
const errorAnswer = z.object({ error: z.string().regex(/^[a-z_]{1,40}$/) });

/** The token endpoint answered, and gave no tokens. */
export class TokenRefusal extends Error {
  constructor(
    readonly status: number,
    /** The OAuth error, such as `invalid_grant`. */
    readonly code?: string,
  ) {
    super(`the token endpoint answered ${code ?? status}`);
  }

  get isTemporary(): boolean {
    return this.status >= 500 || this.status === 429 || !this.code || this.code === 'temporarily_unavailable';
  }
}

/** Trades a code or a refresh token for tokens (RFC 6749, sections 4.1.3 and 6). */
export async function requestTokens(
  servers: LoginServers,
  client: LoginClient,
  grant: Record<string, string>,
  beforeSend?: Outgoing['beforeSend'],
): Promise<Tokens> {
  const { tokenUrl, resource } = client;
  const began = Date.now();
  const answer = await postForm(
    servers,
    client,
    tokenUrl,
    { ...grant, ...(resource && { resource }) },
    beforeSend,
  );
  const status = Number(answer.statusCode);
  if (UNCLEAR_STATUSES.includes(status)) throw new Error(`the token endpoint answered ${status}`);
  const json = tryParseJson(String(await readWhole(answer, MiB)));
  // Some servers report an error with the status 200.
  const code = errorAnswer.safeParse(json).data?.error;
  if (code || status >= 300) throw new TokenRefusal(status, code);
  const { data } = tokenAnswer.safeParse(json);
  if (!data) throw new Error('the token endpoint gave no usable access_token');
  const after = (share: number): number | undefined =>
    data.expires_in && began + share * data.expires_in * 1000;
  return {
    accessToken: data.access_token,
    refreshToken: data.refresh_token,
    refreshAt: after(USABLE_SHARE),
    expiresAt: after(1),
  };
}

/** Asks the server to revoke a login's tokens (RFC 7009). Returns whether it did. */
export async function revokeTokens(
  servers: LoginServers,
  client: LoginClient,
  tokens: Tokens,
): Promise<boolean> {
  const { revocationUrl } = client;
  if (!revocationUrl) return false;
  const revoke = async (kind: string, value?: string): Promise<boolean | undefined> =>
    value === undefined
      ? undefined
      : (await postForm(servers, client, revocationUrl, { token: value, token_type_hint: kind }))
          .statusCode === 200;
  const refreshRevoked = await revoke('refresh_token', tokens.refreshToken);
  const accessRevoked = await revoke('access_token', tokens.accessToken);
  // A server need not be able to revoke an access token, which expires by itself.
  return refreshRevoked ?? accessRevoked === true;
}

async function postForm(
  servers: LoginServers,
  { clientId, clientSecret, authentication }: LoginClient,
  url: string,
  fields: Record<string, string>,
  beforeSend?: Outgoing['beforeSend'],
): Promise<IncomingMessage> {
  const secret = clientSecret ?? (await servers.fill(servers.target.oauth?.clientSecret ?? ''));
  const form = new URLSearchParams(fields);
  const headers: Record<string, string> = { 'content-type': 'application/x-www-form-urlencoded' };
  if (authentication === 'basic')
    headers.authorization = basicAuthorization(encodeURIComponent(clientId), encodeURIComponent(secret));
  else form.set('client_id', clientId);
  if (authentication === 'body') form.set('client_secret', secret);
  return servers.send(url, { method: 'POST', headers, body: form.toString(), beforeSend });
}
