import type { Ecosystem } from './ecosystem.js';

/** Shorter names are skipped, because most of them are one edit from some other name. */
const SHORTEST_IMITATED = 5;

const popular = new WeakMap<Ecosystem, Promise<{ imitated: string[]; known: Set<string> }>>();

/** Returns the popular package that `name` may be a typo of. A name that is itself popular has none. */
export async function lookAlikeOf(ecosystem: Ecosystem, name: string): Promise<string | undefined> {
  const loading =
    popular.get(ecosystem) ??
    ecosystem.popular().then(({ imitated, known }) => ({
      imitated: imitated.filter(({ length }) => length >= SHORTEST_IMITATED),
      known: new Set([...imitated, ...known]),
    }));
  popular.set(ecosystem, loading);
  const { imitated, known } = await loading;
  if (known.has(name)) return undefined;
  const bare = withoutPunctuation(name);
  // Skip popular names in the same npm scope, such as `@babel/`: only the scope's owner can publish a
  // look-alike there.
  const scope = /^@[^/]+\//.exec(name)?.[0];
  return imitated.find(
    (other) =>
      !(scope && other.startsWith(scope)) &&
      (isOneEditApart(name, other) || withoutPunctuation(other) === bare),
  );
}

const withoutPunctuation = (name: string): string => name.replace(/[-_.@/]/g, '');

/** Whether the names differ by one character added, dropped or changed, or by two neighbours swapped. */
export function isOneEditApart(a: string, b: string): boolean {
  if (a === b || Math.abs(a.length - b.length) > 1) return false;
  let at = 0;
  while (a[at] === b[at]) at++;
  const restOfA = a.slice(at + 1);
  const restOfB = b.slice(at + 1);
  const isSwap = a[at] === b[at + 1] && b[at] === a[at + 1] && a.slice(at + 2) === b.slice(at + 2);
  return restOfA === restOfB || restOfA === b.slice(at) || restOfB === a.slice(at) || isSwap;
}
