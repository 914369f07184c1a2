import type { EgressEvent } from '../../shared/network/events.js';
import type { Broker } from './broker.js';
import type { Dialler } from './dialler.js';
import type { Permit } from './rules.js';
import type { Session } from './session.js';
import type { Upstream } from './upstream.js';

/** All that one session's requests leave through. */
export interface WayOut {
  session: Session;
  dialler: Dialler;
  upstream: Upstream;
  broker: Broker;
}

/** One request that the rules have allowed. */
export interface Passage extends WayOut {
  url: URL;
  permit: Permit;
  event: EgressEvent;
}

/** Masks text from the other side, and notes in the event when that changed it. */
export function maskHeader({ session, event }: Passage, text: string): string {
  const masked = session.known.maskText(text, 'latin1');
  if (masked !== text) event.redacted = true;
  return masked;
}
