import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { z } from 'zod';
import { limits, MiB } from '../shared/limits.js';
import { decodeBody } from '../shared/network/media-type.js';
import type { OAuthClient } from './settings.js';
import { readWhole, type Upstream } from './upstream.js';

const MINT_WITHIN_MS = 30_000;
/** A minted (short-lived) secret is renewed when this fraction of its lifetime has passed. */
export const USABLE_SHARE = 0.8;
/**
 * How long a failure to mint a secret is cached. Without this, each of a workload's retries would send
 * another request to the token endpoint.
 */
export const FAILURE_KEPT_MS = 2000;

/** A short-lived secret that has just been obtained. */
export interface Minted {
  value: string;
  lifetimeMs?: number;
}

const tokenAnswer = z.object({
  access_token: z.string(),
  expires_in: z.coerce.number().positive().optional().catch(undefined),
});

/**
 * Gets a token by the client credentials grant (RFC 6749, section 4.4). `client` holds secret values, not
 * references.
 */
export async function mintByOAuth(upstream: Upstream, client: OAuthClient): Promise<Minted> {
  const { tokenUrl, clientId, clientSecret, scope, audience, authentication } = client;
  const inBody = authentication === 'body';
  const form = Buffer.from(
    new URLSearchParams({
      grant_type: 'client_credentials',
      ...(scope && { scope }),
      ...(audience && { audience }),
      ...(inBody && { client_id: clientId, client_secret: clientSecret }),
    }).toString(),
  );
  const answer = await upstream.send({
    url: new URL(tokenUrl),
    declared: {},
    method: 'POST',
    headers: {
      accept: 'application/json',
      'content-type': 'application/x-www-form-urlencoded',
      'content-length': form.length,
      ...(!inBody && {
        authorization: basicAuthorization(encodeURIComponent(clientId), encodeURIComponent(clientSecret)),
      }),
    },
    body: (sink) => sink.end(form),
    signal: AbortSignal.timeout(MINT_WITHIN_MS),
  });
  const text = decodeBody(await readWhole(answer, MiB), answer.headers['content-type']);
  if (answer.statusCode !== 200) throw new Error(`its token endpoint answered ${answer.statusCode}`);
  try {
    const { access_token: value, expires_in: seconds } = tokenAnswer.parse(JSON.parse(text));
    return { value, lifetimeMs: seconds && seconds * 1000 };
  } catch {
    // Leave out the parser's error message: it would quote the response, which may hold a secret.
    throw new Error('its token endpoint gave no access_token');
  }
}

/** Returns the command's stdout as the secret. An error quotes none of the output, since that may hold a secret. */
export async function mintByCommand(
  [program = '', ...args]: string[],
  variables: Record<string, string>,
  signal: AbortSignal,
): Promise<string> {
  const running = promisify(execFile)(program, args, {
    env: { ...process.env, ...variables },
    timeout: MINT_WITHIN_MS,
    killSignal: 'SIGKILL',
    maxBuffer: limits.secretBytes,
    signal,
  });
  running.child.stdin?.end();
  const { stdout } = await running.catch(({ code, killed }) => {
    throw new Error(killed ? 'its command did not finish' : `its command failed (${code})`);
  });
  return stdout.trim();
}

/** The value of an Authorization header for Basic authentication. */
export function basicAuthorization(user: string, password: string): string {
  return `Basic ${Buffer.from(`${user}:${password}`).toString('base64')}`;
}
