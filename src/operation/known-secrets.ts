import { unescape as unescapeUrl } from 'node:querystring';
import { isRegistry } from '../request/network-access.js';
import type { ExecutionRequest } from '../request/request.js';
import { sha256 } from '../shared/fingerprint.js';
import { ownValue } from '../shared/json.js';
import { targetOfRule } from '../shared/network/model-apis.js';
import { KnownSecrets } from '../shared/secrets/known-secrets.js';
import { secretsNamedIn } from '../shared/secrets/template.js';
import type { PersistentEnvironment } from '../stores/ledger/environments/persistent-environment.js';
import type { Operation } from '../stores/ledger/operations/operation.js';
import { tokensIn } from '../stores/target-logins.js';
import type { Dependencies } from './dependencies.js';

const MAX_CACHED_INDEXES = 32;
/**
 * A secret at least this long is masked in the output of all its owner's operations. A shorter secret, such
 * as `postgres`, also occurs in unrelated text, so it is masked only where the operation could have reached
 * it.
 */
const ALWAYS_MASKED_BYTES = 16;

/** A cache of indexed secrets. Indexing takes a millisecond for each secret, and every step needs the index. */
const indexed = new Map<string, KnownSecrets>();

type Sources = Pick<Dependencies, 'secrets' | 'ledger' | 'egress'>;
/** The parts of a request that decide which secrets it can reach. */
type Reach = Pick<ExecutionRequest, 'binding'> & { environment: { profile?: unknown } };

/**
 * The secrets to mask for an operation: those that it can reach, those minted for it so far, and any other secret of
 * its tenant or user that is too long to occur by chance.
 */
export async function secretsToMask(
  sources: Sources,
  operation: Operation,
  request: Reach,
): Promise<KnownSecrets> {
  const { secrets } = sources;
  const all = (await secrets.visibleTo(operation.identity)).flatMap(({ name, value }) =>
    (value === undefined ? [] : (tokensIn({ name, value }) ?? [value, ...passwordsIn(value)])).map(
      (text) => ({ name, text }),
    ),
  );
  const isLong = ({ text }: { text: string }): boolean => Buffer.byteLength(text) >= ALWAYS_MASKED_BYTES;
  const reachable = all.every(isLong) ? [] : await reachableSecrets(sources, operation, request);
  const values = all.filter((one) => isLong(one) || reachable.includes(one.name)).map(({ text }) => text);
  const digest = sha256(JSON.stringify(values));
  const stored = indexed.get(digest) ?? new KnownSecrets(values);
  if (indexed.size >= MAX_CACHED_INDEXES) indexed.clear();
  indexed.set(digest, stored);
  return new KnownSecrets(await secrets.mintedFor(operation.key), stored);
}

/** The secrets to look for in what an environment saves by itself: those of the operation that made its sandbox. */
export async function secretsOfEnvironment(
  sources: Sources,
  { key, sandboxId, spec }: PersistentEnvironment,
): Promise<KnownSecrets> {
  const creator = await sources.ledger.operations.get(sandboxId);
  return secretsToMask(sources, creator, { environment: spec.environment, binding: { environmentKey: key } });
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
  { environment, binding }: Reach,
): Promise<string[]> {
  const { targets, registries, proxy, minted } = egress.settings;
  const environments = [binding?.environmentKey, binding?.parentKey].filter((key) => key !== undefined);
  const names = await ledger.reachedTargets.ofOperationAndEnvironments(operation.key, environments);
  const reached = names.flatMap((name) => targetOfRule(targets, name) ?? []);
  const named = secretsNamedIn([
    reached,
    names.filter(isRegistry).map((name) => registries[name]),
    names.some((name) => name !== 'sandbox') && proxy,
  ]);
  // With a browser profile, count the logins of every target. The profile keeps whatever pages have stored,
  // and does not record which targets it logged in to.
  const logins = (environment.profile ? Object.values(targets) : reached).flatMap((target) =>
    target.kind === 'http' ? target.logins : [],
  );
  return [...named, ...secretsNamedIn(named.map((name) => ownValue(minted, name))), ...logins];
}
