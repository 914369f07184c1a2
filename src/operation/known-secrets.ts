import { unescape as unescapeUrl } from 'node:querystring';
import { isRegistry } from '../request/network-access.js';
import type { ExecutionRequest } from '../request/request.js';
import { sha256 } from '../shared/fingerprint.js';
import { ownValue } from '../shared/json.js';
import { KnownSecrets } from '../shared/secrets/known-secrets.js';
import { secretsNamedIn } from '../shared/secrets/template.js';
import type { Operation } from '../stores/ledger/operations/operation.js';
import type { Dependencies } from './dependencies.js';

const SETS_KEPT = 32;
/** A shorter value, such as `postgres`, also occurs in text that has nothing to do with the secret. */
const UNMISTAKABLE_BYTES = 16;

/** A cache of indexed secrets. Indexing takes a millisecond for each secret, and every step needs the index. */
const indexed = new Map<string, KnownSecrets>();

type Sources = Pick<Dependencies, 'secrets' | 'ledger' | 'egress'>;

/**
 * The secrets to mask for an operation: those that it can reach, those minted for it so far, and any other secret of
 * its tenant or user that is too long to occur by chance.
 */
export async function secretsToMask(
  sources: Sources,
  operation: Operation,
  request: ExecutionRequest,
): Promise<KnownSecrets> {
  const { secrets } = sources;
  const all = (await secrets.visibleTo(operation.identity)).flatMap(({ name, value }) =>
    (value === undefined ? [] : [value, ...passwordsIn(value)]).map((text) => ({ name, text })),
  );
  const isLong = ({ text }: { text: string }): boolean => Buffer.byteLength(text) >= UNMISTAKABLE_BYTES;
  const reachable = all.every(isLong) ? [] : await reachableSecrets(sources, operation, request);
  const values = all.filter((one) => isLong(one) || reachable.includes(one.name)).map(({ text }) => text);
  const digest = sha256(JSON.stringify(values));
  const stored = indexed.get(digest) ?? new KnownSecrets(values);
  if (indexed.size >= SETS_KEPT) indexed.clear();
  indexed.set(digest, stored);
  return new KnownSecrets(await secrets.mintedFor(operation.key), stored);
}

/** Extracts the password from a secret that is a URL, such as a database address, since it can also appear alone. */
function passwordsIn(value: string): string[] {
  if (!URL.canParse(value)) return [];
  const { password, searchParams } = new URL(value);
  return [unescapeUrl(password), searchParams.get('password') ?? ''].filter((text) => text !== '');
}

/** The names of the secrets that Writ may use for the operation, or may have used in its environment. */
async function reachableSecrets(
  { ledger, egress }: Sources,
  operation: Operation,
  { environment, binding }: ExecutionRequest,
): Promise<string[]> {
  const { targets, registries, proxy, minted } = egress.settings;
  const environments = [binding?.environmentKey, binding?.parentKey].filter((key) => key !== undefined);
  const names = await ledger.reachedTargets.around(operation.key, environments);
  const reached = names.flatMap((name) => ownValue(targets, name) ?? []);
  const named = secretsNamedIn([
    reached,
    names.filter(isRegistry).map((name) => registries[name]),
    names.some((name) => name !== 'sandbox') && proxy,
  ]);
  // A browser profile keeps whatever pages have stored, and does not record which targets it logged in to.
  const logins = (environment.profile ? Object.values(targets) : reached).flatMap((target) =>
    target.kind === 'http' ? target.logins : [],
  );
  return [...named, ...secretsNamedIn(named.map((name) => ownValue(minted, name))), ...logins];
}
