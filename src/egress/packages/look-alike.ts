import type { Ecosystem } from './ecosystem.js';

/** Short names are all close to one another. */
const SHORTEST_IMITATED = 5;

const popular = new WeakMap<Ecosystem, Promise<{ imitated: string[]; known: Set<string> }>>();

/** The well-known name that this one is a slip of the keyboard away from, unless it is well known itself. */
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
  const bare = withoutMarks(name);
  // Only a scope's owner can publish within it.
  const scope = /^@[^/]+\//.exec(name)?.[0];
  return imitated.find(
    (other) =>
      !(scope && other.startsWith(scope)) && (isOneSlipApart(name, other) || withoutMarks(other) === bare),
  );
}

const withoutMarks = (name: string): string => name.replace(/[-_.@/]/g, '');

/** One character added, dropped or changed, or two neighbours swapped. */
export function isOneSlipApart(a: string, b: string): boolean {
  if (a === b || Math.abs(a.length - b.length) > 1) return false;
  let at = 0;
  while (a[at] === b[at]) at++;
  const restOfA = a.slice(at + 1);
  const restOfB = b.slice(at + 1);
  const isSwap = a[at] === b[at + 1] && b[at] === a[at + 1] && a.slice(at + 2) === b.slice(at + 2);
  return restOfA === restOfB || restOfA === b.slice(at) || restOfB === a.slice(at) || isSwap;
}
