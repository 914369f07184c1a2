import { createPublicKey, type KeyObject, sign, verify } from 'node:crypto';
import { z } from 'zod';
import { WritError } from './errors.js';
import { sha256 } from './fingerprint.js';

/** A Dead Simple Signing Envelope. Writ signs with Ed25519. */
export const envelopeSchema = z.object({
  payloadType: z.string(),
  payload: z.string(),
  signatures: z.array(z.object({ keyid: z.string().optional(), sig: z.string() })).max(16),
});
export type Envelope = z.output<typeof envelopeSchema>;

/** The type is signed too, so that one kind of document cannot pass for another. */
function signedBytes(type: string, payload: Buffer): Buffer {
  return Buffer.concat([
    Buffer.from(`DSSEv1 ${Buffer.byteLength(type)} ${type} ${payload.length} `),
    payload,
  ]);
}

export const keyIdOf = (publicKey: KeyObject): string =>
  sha256(publicKey.export({ type: 'spki', format: 'der' }));

/** Signs the content. Nothing is encrypted. */
export function seal(payloadType: string, content: object, privateKey: KeyObject): Envelope {
  const payload = Buffer.from(JSON.stringify(content));
  const sig = sign(null, signedBytes(payloadType, payload), privateKey).toString('base64');
  return {
    payloadType,
    payload: payload.toString('base64'),
    signatures: [{ keyid: keyIdOf(createPublicKey(privateKey)), sig }],
  };
}

export const payloadOf = ({ payload }: Envelope): Buffer => Buffer.from(payload, 'base64');

/** Returns the content, after checking that one of the keys signed it as this type. */
export function unseal<Content>(envelope: Envelope, type: string, keys: KeyObject[], what: string): Content {
  if (envelope.payloadType !== type)
    throw new WritError('verification_failed', `${what} is not of the type ${type}. Check which file it is.`);
  const payload = payloadOf(envelope);
  const isSigned = envelope.signatures.some(({ sig }) =>
    keys.some((key) => verify(null, signedBytes(type, payload), key, Buffer.from(sig, 'base64'))),
  );
  if (isSigned) return JSON.parse(payload.toString());
  throw new WritError(
    'verification_failed',
    `${what} was changed, or was signed by another key. Do not trust it, unless the key is the wrong one.`,
  );
}
