import { sha256 } from '../shared/fingerprint.js';
import { KnownSecrets } from '../shared/secrets/known-secrets.js';
import type { Operation } from '../stores/ledger/operation.js';
import type { Secrets } from '../stores/secrets.js';

const SETS_KEPT = 32;

/** Indexing takes a millisecond for each secret, and every step of every operation needs them. */
const indexed = new Map<string, KnownSecrets>();

/** Those of the operation's tenant and user, and those minted for it so far. */
export async function knownSecretsOf(secrets: Secrets, { identity, key }: Operation): Promise<KnownSecrets> {
  const values = (await secrets.visibleTo(identity)).flatMap(({ value }) => value ?? []);
  const digest = sha256(JSON.stringify(values));
  const stored = indexed.get(digest) ?? new KnownSecrets(values);
  if (indexed.size >= SETS_KEPT) indexed.clear();
  indexed.set(digest, stored);
  return new KnownSecrets(await secrets.mintedFor(key), stored);
}
