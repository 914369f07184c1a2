import { generateKeyPairSync, randomUUID } from 'node:crypto';
import { type JWK, SignJWT } from 'jose';
import { TICKET_TYPE } from '../shared/ticket.js';
import type { TicketKeys } from '../stores/ledger/access/ticket-keys.js';
import { readOrCreateState, writeState } from '../stores/private-file.js';

/** A private Ed25519 key. `x` is its public part. */
type SigningKey = JWK & { kid: string; x: string };

function generateKey(): SigningKey {
  const { privateKey } = generateKeyPairSync('ed25519');
  return { ...privateKey.export({ format: 'jwk' }), kid: randomUUID() } as SigningKey;
}

/** Signs tickets with this gateway's private key. Workers read the public key from the ledger. */
export class TicketSigner {
  #key: SigningKey;

  constructor(
    private readonly keyFile: string,
    private readonly published: TicketKeys,
  ) {
    this.#key = readOrCreateState(keyFile, () => ({ key: generateKey() })).key;
  }

  async sign(claims: Record<string, unknown>): Promise<string> {
    const key = await this.currentKey();
    return new SignJWT(claims).setProtectedHeader({ alg: 'EdDSA', typ: TICKET_TYPE, kid: key.kid }).sign(key);
  }

  /** The signing key, published in the ledger. A key that the ledger lists as retired is replaced first. */
  async currentKey(): Promise<SigningKey> {
    const key = this.#key;
    const known = await this.published.find(key.kid);
    if (!known) await this.published.publish(key.kid, key.x);
    if (!known?.retiredAt) return key;
    if (this.#key === key) {
      this.#key = generateKey();
      writeState(this.keyFile, { key: this.#key });
    }
    return this.currentKey();
  }
}
