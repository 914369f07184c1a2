import type { ServerResponse } from 'node:http';
import type { Duplex } from 'node:stream';
import type { EgressEvent } from '../shared/network/events.js';
import type { Repositories } from '../shared/network/intent.js';
import type { Broker } from './broker.js';
import type { Dialer } from './dialer.js';
import type { Permit } from './rules.js';
import type { Session } from './session.js';
import type { Stalls } from './stalls.js';
import type { Upstream } from './upstream.js';

/** All that one session's requests leave through. */
export interface EgressParts {
  session: Session;
  dialer: Dialer;
  upstream: Upstream;
  broker: Broker;
  repositories: Repositories;
  stalls: Stalls;
  /** A connection to the port of this URL on the environment's own loopback. */
  dialInside(url: URL): Promise<Duplex>;
}

/** One request that the rules have allowed. */
export interface AllowedRequest extends EgressParts {
  url: URL;
  permit: Permit;
  event: EgressEvent;
}

export async function allowRequest(
  parts: EgressParts,
  url: URL,
  permit: Permit,
  event: EgressEvent,
): Promise<AllowedRequest> {
  const { session } = parts;
  Object.assign(event, { rule: permit.rule && session.known.maskText(permit.rule), target: permit.name });
  // A write is in the record before it is sent, so that no crash can hide it.
  if (permit.writes) {
    event.writes = true;
    await session.trace.save();
  }
  await session.assertAuthorised();
  return { ...parts, url, permit, event };
}

/** Ranges would let a caller fetch a secret in pieces that are too small to be found. */
export function dropsRanges({ target }: Permit, credentials: object): boolean {
  return Object.keys(credentials).length > 0 && !(target?.kind === 'http' && target.ranges);
}

/** Aborts when the workload leaves before it has its whole answer. */
export function abortOnDisconnect(response: ServerResponse): AbortSignal {
  const clientGone = new AbortController();
  if (response.destroyed) clientGone.abort();
  response.once('close', () => {
    if (!response.writableFinished) clientGone.abort();
  });
  return clientGone.signal;
}

/** Masks text from the other side, and notes in the event when that changed it. */
export function maskHeader({ session, event }: AllowedRequest, text: string): string {
  const masked = session.known.maskText(text, 'latin1');
  if (masked !== text) event.redacted = true;
  return masked;
}
