import type { IncomingMessage, OutgoingHttpHeaders } from 'node:http';
import type { Readable } from 'node:stream';
import { hasCode } from '../shared/errors.js';
import type { AwsSettings } from '../shared/network/authorization.js';
import type { AllowedRequest } from './allowed-request.js';
import type { Signed } from './aws/sign.js';
import { Blocked } from './blocked.js';
import type { Unauthorized } from './oauth/bearer.js';
import { takesLogin } from './oauth/login-target.js';

/** What a target's settings and its login add to one request. */
export interface RequestCredentials {
  /** Keyed by lower-case name. */
  headers: Record<string, string>;
  /** Call with the answer. If the target refused a login's token, this renews the token and says how that went. */
  onAnswer(answer: IncomingMessage): Promise<Unauthorized | undefined>;
}

/** Throws `login_required` if the target needs a login and has none. */
export async function credentialsFor(
  { broker, bearerTokens, permit: { name, target } }: AllowedRequest,
  signal?: AbortSignal,
): Promise<RequestCredentials> {
  const headers = await broker.headersFor(target);
  const presented = name && takesLogin(target) ? await bearerTokens.present(name, target, signal) : undefined;
  if (presented?.login) headers.authorization = `Bearer ${presented.login.accessToken}`;
  return {
    headers,
    onAnswer: async (answer) => presented && bearerTokens.onAnswer(presented, answer, signal),
  };
}

/** Rethrows a missing login as a blocked request, which a workload is told of and the Observation lists. */
export function blockIfLoginRequired(error: unknown): never {
  throw hasCode(error, 'login_required') ? new Blocked('login_required', { detail: error.message }) : error;
}

export const awsSettingsOf = ({ permit: { target } }: AllowedRequest): AwsSettings | undefined =>
  target?.kind === 'http' ? target.aws : undefined;

/** Signs a request, if its target has an AWS key. The signer is loaded only then. */
export async function signIfNeeded(
  allowedRequest: AllowedRequest,
  headers: OutgoingHttpHeaders,
  openBody?: () => Readable,
): Promise<Signed | undefined> {
  const aws = awsSettingsOf(allowedRequest);
  if (!aws) return undefined;
  const { signRequest } = await import('./aws/sign.js');
  // The stream's reader gets an error that came before it began to read.
  const signed = await signRequest(allowedRequest, aws, {
    headers,
    body: openBody?.().on('error', () => {}),
  });
  signed.body?.on('error', () => {});
  return signed;
}
