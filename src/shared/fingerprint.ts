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
 * Whether the request has this fingerprint, with any value of `operationIdGenerated`. A caller can thus
 * resend a request under the id that was generated for it.
 */
export function hasFingerprint(request: object, fingerprint: string): boolean {
  return [undefined, true, false].some(
    (operationIdGenerated) => fingerprintOf({ ...request, operationIdGenerated }) === fingerprint,
  );
}
