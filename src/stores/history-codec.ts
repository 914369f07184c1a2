import { createCipheriv, createDecipheriv, randomBytes } from 'node:crypto';
import type { Payload, PayloadCodec } from '@temporalio/common';
import { readOrCreateState } from './private-file.js';

const ENCODING = 'binary/writ-aes256gcm-v1';
const NONCE_BYTES = 12;
const TAG_BYTES = 16;

export function historyKeyIn(keyFile: string): Buffer {
  const { key } = readOrCreateState(keyFile, () => ({ key: randomBytes(32).toString('base64url') }));
  return Buffer.from(key, 'base64url');
}

const base64 = (bytes?: Uint8Array | null): string => Buffer.from(bytes ?? []).toString('base64');

const mapValues = <From, To>(
  record: Record<string, From>,
  convert: (value: From) => To,
): Record<string, To> =>
  Object.fromEntries(Object.entries(record).map(([name, value]) => [name, convert(value)]));

/**
 * Encrypts the payloads that Temporal stores. Unencrypted payloads are read as they are, so encryption can be
 * turned on or off with work in flight.
 */
export class HistoryCodec implements PayloadCodec {
  constructor(
    private readonly key: Buffer,
    private readonly encrypts = true,
  ) {}

  async encode(payloads: Payload[]): Promise<Payload[]> {
    if (!this.encrypts) return payloads;
    return payloads.map(({ metadata, data }) => {
      const nonce = randomBytes(NONCE_BYTES);
      const cipher = createCipheriv('aes-256-gcm', this.key, nonce);
      const plain = JSON.stringify({ metadata: mapValues(metadata ?? {}, base64), data: base64(data) });
      const sealed = Buffer.concat([nonce, cipher.update(plain), cipher.final(), cipher.getAuthTag()]);
      return { metadata: { encoding: Buffer.from(ENCODING) }, data: sealed };
    });
  }

  async decode(payloads: Payload[]): Promise<Payload[]> {
    return payloads.map((payload) => {
      if (Buffer.from(payload.metadata?.encoding ?? []).toString() !== ENCODING) return payload;
      const sealed = Buffer.from(payload.data ?? []);
      const decipher = createDecipheriv('aes-256-gcm', this.key, sealed.subarray(0, NONCE_BYTES), {
        authTagLength: TAG_BYTES,
      });
      decipher.setAuthTag(sealed.subarray(-TAG_BYTES));
      const plain = Buffer.concat([
        decipher.update(sealed.subarray(NONCE_BYTES, -TAG_BYTES)),
        decipher.final(),
      ]);
      const { metadata, data } = JSON.parse(plain.toString());
      const bytesOf = (text: string): Buffer => Buffer.from(text, 'base64');
      return { metadata: mapValues(metadata, bytesOf), data: bytesOf(data) };
    });
  }
}
