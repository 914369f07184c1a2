import type { ServerResponse } from 'node:http';
import type { Duplex } from 'node:stream';
import type { EgressEvent } from '../shared/network/events.js';
import type { Repositories } from '../shared/network/intent.js';
import type { KnownSecrets } from '../shared/secrets/known-secrets.js';
import type { Broker } from './broker.js';
import type { Dialer } from './dialer.js';
import type { BearerTokens } from './oauth/bearer.js';
import type { Permit } from './rules.js';
import type { Session } from './session.js';
import type { StallDetector } from './stall-detector.js';
import type { Upstream } from './upstream.js';

/** The services that all requests of one network session share. */
export interface EgressDependencies {
  session: Session;
  dialer: Dialer;
  upstream: Upstream;
  broker: Broker;
  bearerTokens: BearerTokens;
  /** Where a large request body waits while it is hashed for a signature. */
  stagingFolder: string;
  /** The git repositories that the session has seen. A git fetch uses POST, but counts as a read. */
  repositories: Repositories;
  stalls: StallDetector;
  /**
   * Connects to the URL's port inside the sandbox, for example to a development server on `localhost:3000`.
   */
  dialInside(url: URL): Promise<Duplex>;
}

/** One request that the rules have allowed. */
export interface AllowedRequest extends EgressDependencies {
  url: URL;
  permit: Permit;
  event: EgressEvent;
  /** What to mask in the answer, if that is more than the session's secrets. */
  known?: KnownSecrets;
}

/** Records a request that the rules have permitted, and checks that the operation's ticket is still valid. */
export async function allowRequest(
  deps: EgressDependencies,
  url: URL,
  permit: Permit,
  event: EgressEvent,
): Promise<AllowedRequest> {
  const { session } = deps;
  Object.assign(event, { rule: permit.rule && session.known.maskText(permit.rule), target: permit.name });
  // Save a write's event before the write is sent, so that a crash cannot hide the write.
  if (permit.writes) {
    event.writes = true;
    await session.eventLog.save();
  }
  await session.assertAuthorised();
  return { ...deps, url, permit, event };
}

/**
 * Whether to remove the Range header from a request that gets credentials. If the server echoes a secret, a
 * workload could otherwise fetch the secret a few bytes at a time, and masking would not recognize the
 * pieces.
 */
export function dropsRanges({ target }: Permit, credentials: object): boolean {
  return Object.keys(credentials).length > 0 && !(target?.kind === 'http' && target.ranges);
}

/** Returns a signal that aborts if the workload disconnects before it has the whole response. */
export function abortOnDisconnect(response: ServerResponse): AbortSignal {
  const clientGone = new AbortController();
  if (response.destroyed) clientGone.abort();
  response.once('close', () => {
    if (!response.writableFinished) clientGone.abort();
  });
  return clientGone.signal;
}

/** Masks secrets in a header from the server, and marks the event as redacted if there were any. */
export function maskHeader({ session, event, known = session.known }: AllowedRequest, text: string): string {
  const masked = known.maskText(text, 'latin1');
  if (masked !== text) event.redacted = true;
  return masked;
}
