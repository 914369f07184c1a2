import { createPrivateKey, createPublicKey, generateKeyPairSync, type KeyObject } from 'node:crypto';
import {
  CHECKPOINT_TYPE,
  type ChainEnd,
  type Checkpoint,
  openCheckpoint,
  verifyChain,
} from '../../shared/audit.js';
import { type Envelope, seal } from '../../shared/dsse.js';
import { hasErrno, WritError } from '../../shared/errors.js';
import { now } from '../ledger/database/tables.js';
import { readOrCreateState, writeState } from '../private-file.js';
import type { AuditLog } from './audit-log.js';

const newKey = (): string =>
  generateKeyPairSync('ed25519').privateKey.export({ type: 'pkcs8', format: 'pem' }).toString();

/**
 * Signs receipts, checkpoints and purge lists. The keys are in a file and never in the ledger, so someone who
 * can write to the ledger cannot sign what they wrote.
 */
export class Signer {
  #parsed = new Map<string, KeyObject>();

  constructor(private readonly keyFile: string) {}

  /** Oldest first. */
  get publicKeys(): KeyObject[] {
    return this.#keys().map((key) => createPublicKey(key));
  }

  get publicPem(): string {
    return this.publicKeys.map((key) => key.export({ type: 'spki', format: 'pem' })).join('');
  }

  sign(type: string, content: object): Envelope {
    return seal(type, content, this.#keys().at(-1) as KeyObject);
  }

  signCheckpoint(tenant: string, { sequence, hash, purge }: ChainEnd & Pick<Checkpoint, 'purge'>): Envelope {
    return this.sign(CHECKPOINT_TYPE, { tenant, sequence, hash, at: now(), purge } satisfies Checkpoint);
  }

  /** Signs the end of the log, after verifying every entry since the last checkpoint. */
  async checkpoint(log: AuditLog, tenant: string): Promise<Envelope> {
    const keys = this.publicKeys;
    const last = await log.lastCheckpoint(tenant);
    const after = last && openCheckpoint(last, keys);
    const through = [await log.headOf(tenant)];
    const end = await verifyChain(log.linesAfter(tenant, after?.sequence ?? 0), {
      tenant,
      keys,
      after,
      through,
    });
    if (last && end.entries === 0) return last;
    const envelope = this.signCheckpoint(tenant, end);
    if (end.entries > 0) await log.addCheckpoint(tenant, end.sequence, envelope);
    return envelope;
  }

  /** Adds a new signing key. The older keys stay, to verify what they signed. */
  rotate(): void {
    try {
      writeState(this.keyFile, { keys: [...this.#read(), newKey()] });
    } catch (error) {
      if (!hasErrno(error, 'EROFS', 'EACCES')) throw error;
      throw new WritError(
        'invalid_config',
        `${this.keyFile} is read-only. Run \`writ key generate --rotate-audit\` on a copy, and hand that out.`,
      );
    }
  }

  /** Reads the file on every call, so that a rotation by another process takes effect. */
  #read(): string[] {
    return readOrCreateState(this.keyFile, () => ({ keys: [newKey()] })).keys;
  }

  #keys(): KeyObject[] {
    this.#parsed = new Map(this.#read().map((pem) => [pem, this.#parsed.get(pem) ?? createPrivateKey(pem)]));
    return [...this.#parsed.values()];
  }
}
