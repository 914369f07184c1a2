import { createHash } from 'node:crypto';
import canonicalize from 'canonicalize';

export function sha256(data: string | Uint8Array): string {
  return createHash('sha256').update(data).digest('hex');
}

/** What a ticket is bound to: the RFC 8785 form of the request as sent, less its ticket. */
export function fingerprintOf(request: object): string {
  return sha256(canonicalize({ ...request, authorizationTicket: undefined }) ?? '');
}

/** Of the request less `operationIdGenerated`, which says only where its id came from. An approval is bound to this. */
export const plainFingerprintOf = (request: object): string =>
  fingerprintOf({ ...request, operationIdGenerated: undefined });

/** A request is the same with or without `operationIdGenerated`, so it may come again under the id that was made up for it. */
export function hasFingerprint(request: object, fingerprint: string): boolean {
  return [undefined, true, false].some(
    (operationIdGenerated) => fingerprintOf({ ...request, operationIdGenerated }) === fingerprint,
  );
}
