import { createHash } from 'node:crypto';
import canonicalize from 'canonicalize';

export function sha256(data: string | Uint8Array): string {
  return createHash('sha256').update(data).digest('hex');
}

/** The hash that a ticket is bound to: that of the request's RFC 8785 form, without its ticket. */
export function fingerprintOf(request: object): string {
  return sha256(canonicalize({ ...request, authorizationTicket: undefined }) as string);
}

/**
 * The fingerprint that an approval is bound to. It ignores `operationIdGenerated`, which only says where the
 * id came from.
 */
export const plainFingerprintOf = (request: object): string =>
  fingerprintOf({ ...request, operationIdGenerated: undefined });

/**
 * Compares regardless of `operationIdGenerated`, so that a caller can resend a request under its generated
 * id.
 */
export function hasFingerprint(request: object, fingerprint: string): boolean {
  return [undefined, true, false].some(
    (operationIdGenerated) => fingerprintOf({ ...request, operationIdGenerated }) === fingerprint,
  );
}
