import { createHash } from 'node:crypto';
import canonicalize from 'canonicalize';

export function sha256(data: string | Uint8Array): string {
  return createHash('sha256').update(data).digest('hex');
}

/** What a ticket is bound to: the RFC 8785 form of the request as sent, less its ticket. */
export function fingerprintOf(request: object): string {
  return sha256(canonicalize({ ...request, authorizationTicket: undefined }) ?? '');
}
