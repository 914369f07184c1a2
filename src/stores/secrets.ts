import { hkdfSync, randomBytes, randomUUID } from 'node:crypto';
import { CompactEncrypt, compactDecrypt } from 'jose';
import { WritError } from '../shared/errors.js';
import type { LoginState, ProfileAddress } from '../shared/profile.js';
import type { Identity } from '../shared/record.js';
import type { SecretListing } from '../shared/secrets/template.js';
import { type Database, now } from './ledger/database/tables.js';
import { readOrCreateState } from './private-file.js';

/** The format of a sealed (encrypted) value: a JWE whose protected header names the value's owner. */
const SEALED_TYPE = 'writ-secret-v1';
const WHOLE_TENANT = '';

export interface SecretAddress {
  tenant: string;
  name: string;
  user?: string;
}

export interface VisibleSecret {
  name: string;
  value?: string;
}

/** Secret values, encrypted in the ledger under a key that is kept outside the ledger. */
export class Secrets {
  #key?: Buffer;

  constructor(
    private readonly db: Database,
    private readonly keyFile: string,
  ) {}

  async set({ tenant, name, user = WHOLE_TENANT }: SecretAddress, value: string): Promise<void> {
    const content = { sealed: await this.#seal([tenant, user, name], value), updatedAt: now() };
    await this.db
      .insertInto('secrets')
      .values({ tenant, userId: user, name, ...content })
      .onConflict((conflict) => conflict.columns(['tenant', 'userId', 'name']).doUpdateSet(content))
      .execute();
  }

  /** One secret, whoever else has one of its name. A secret that cannot be decrypted has no `value`. */
  async get(address: SecretAddress): Promise<{ sealed: string; value?: string } | undefined> {
    const { tenant, name, user = WHOLE_TENANT } = address;
    const row = await this.db
      .selectFrom('secrets')
      .select('sealed')
      .where((row) => row.and({ tenant, userId: user, name }))
      .executeTakeFirst();
    return row && { ...row, value: await this.#open([tenant, user, name], row.sealed) };
  }

  /**
   * Replaces a value with what `change` makes of it, by compare-and-set. Returns false if there is no value, or
   * `change` returns nothing.
   */
  async update(address: SecretAddress, change: (value: string) => string | undefined): Promise<boolean> {
    const { tenant, name, user = WHOLE_TENANT } = address;
    for (;;) {
      const stored = await this.get(address);
      const changed = stored?.value && change(stored.value);
      if (!changed) return false;
      const { numUpdatedRows } = await this.db
        .updateTable('secrets')
        .set({ sealed: await this.#seal([tenant, user, name], changed), updatedAt: now() })
        .where((row) => row.and({ tenant, userId: user, name, sealed: stored.sealed }))
        .executeTakeFirst();
      if (numUpdatedRows > 0) return true;
    }
  }

  /** Returns false if there was no such secret. */
  async remove({ tenant, name, user = WHOLE_TENANT }: SecretAddress): Promise<boolean> {
    const { numDeletedRows } = await this.db
      .deleteFrom('secrets')
      .where((row) => row.and({ tenant, userId: user, name }))
      .executeTakeFirst();
    return numDeletedRows > 0;
  }

  async list(tenant: string): Promise<SecretListing[]> {
    const rows = await this.db
      .selectFrom('secrets')
      .select(['name', 'userId', 'updatedAt'])
      .where('tenant', '=', tenant)
      .orderBy('name')
      .orderBy('userId')
      .execute();
    return rows.map(({ name, userId, updatedAt }) => ({ name, user: userId || undefined, updatedAt }));
  }

  /**
   * The tenant's secrets, followed by the user's own, which take precedence. A secret that cannot be
   * decrypted has no `value`.
   */
  async visibleTo({ tenant, onBehalfOf }: Pick<Identity, 'tenant' | 'onBehalfOf'>): Promise<VisibleSecret[]> {
    const rows = await this.db
      .selectFrom('secrets')
      .selectAll()
      .where('tenant', '=', tenant)
      .where('userId', 'in', [WHOLE_TENANT, onBehalfOf ?? WHOLE_TENANT])
      .orderBy('userId')
      .execute();
    return Promise.all(
      rows.map(async ({ userId, name, sealed }) => ({
        name,
        value: await this.#open([tenant, userId, name], sealed),
      })),
    );
  }

  /**
   * Stores a short-lived credential, such as an OAuth token, until its operation is released. A worker that
   * takes the operation over needs the value in order to mask it.
   */
  async rememberMinted(operationKey: string, value: string): Promise<void> {
    const sealed = await this.#seal([operationKey], value);
    await this.db.insertInto('mintedSecrets').values({ operationKey, id: randomUUID(), sealed }).execute();
  }

  async mintedFor(operationKey: string): Promise<string[]> {
    const rows = await this.db
      .selectFrom('mintedSecrets')
      .select('sealed')
      .where('operationKey', '=', operationKey)
      .execute();
    const values = await Promise.all(rows.map(({ sealed }) => this.#open([operationKey], sealed)));
    return values.filter((value) => value !== undefined);
  }

  async forgetMinted(operationKey: string): Promise<void> {
    await this.db.deleteFrom('mintedSecrets').where('operationKey', '=', operationKey).execute();
  }

  /** Encrypts a browser profile's cookies and storage. `openLogin` decrypts them. */
  sealLogin({ tenant, user = WHOLE_TENANT, name }: ProfileAddress, state: LoginState): Promise<string> {
    return this.#seal(['profile', tenant, user, name], JSON.stringify({ version: 1, state }));
  }

  async openLogin(
    { tenant, user = WHOLE_TENANT, name }: ProfileAddress,
    sealed: string,
  ): Promise<LoginState> {
    const opened = await this.#open(['profile', tenant, user, name], sealed);
    if (opened) return JSON.parse(opened).state;
    throw new WritError(
      'profile_unavailable',
      `The profile ${name} was sealed under another key, or for someone else. Restore secrets.keyFile, or import it again.`,
    );
  }

  /** Encrypts the state of an unfinished OAuth login, which its caller carries. `openPending` decrypts it. */
  sealPending(owner: string[], state: string): Promise<string> {
    return this.#seal(['pending login v1', ...owner], state);
  }

  openPending(owner: string[], sealed: string): Promise<string | undefined> {
    return this.#open(['pending login v1', ...owner], sealed);
  }

  /** Derives a stable value from the secret key, which only this installation can compute. */
  derive(purpose: string, bytes = 16): string {
    return Buffer.from(hkdfSync('sha256', this.#loadKey(), '', purpose, bytes)).toString('hex');
  }

  #seal(owner: string[], value: string): Promise<string> {
    return new CompactEncrypt(Buffer.from(value))
      .setProtectedHeader({ alg: 'dir', enc: 'A256GCM', typ: SEALED_TYPE, owner: JSON.stringify(owner) })
      .encrypt(this.#loadKey());
  }

  /** Returns undefined for a value that was sealed under another key, or was copied from another row. */
  async #open(owner: string[], sealed: string): Promise<string | undefined> {
    const opened = await compactDecrypt(sealed, this.#loadKey(), { keyManagementAlgorithms: ['dir'] }).catch(
      () => undefined,
    );
    if (opened?.protectedHeader.owner !== JSON.stringify(owner)) return undefined;
    return Buffer.from(opened.plaintext).toString();
  }

  #loadKey(): Buffer {
    this.#key ??= secretKeyIn(this.keyFile);
    return this.#key;
  }
}

export function secretKeyIn(keyFile: string): Buffer {
  const { key } = readOrCreateState(keyFile, () => ({ key: randomBytes(32).toString('base64url') }));
  return Buffer.from(key, 'base64url');
}

/** Finds a secret's value in the result of `visibleTo`. Throws `secret_missing` if there is none. */
export function requireSecretValue(visible: VisibleSecret[], name: string): string {
  const secret = visible.findLast((secret) => secret.name === name);
  if (secret?.value !== undefined) return secret.value;
  const cause = secret
    ? 'was sealed under another key. Restore secrets.keyFile, or replace it'
    : 'is not set';
  throw new WritError('secret_missing', `The secret ${name} ${cause}: \`writ secret set ${name}\`.`);
}
