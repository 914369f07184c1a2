import { isObject, type Json } from './json.js';
import type { Manifest } from './record.js';
import { shorten } from './text.js';

export type Difference = { field: string; was: Json; now: Json };

function leavesOf(value: unknown, path: string): [string, Json][] {
  if (isObject(value))
    return Object.entries(value).flatMap(([key, inner]) => leavesOf(inner, path ? `${path}.${key}` : key));
  if (value === undefined) return [];
  return [[path, Array.isArray(value) ? value.join(', ') : (value as Json)]];
}

/** Each value that differs between two documents, by its dotted path. */
export function differences(earlier: object, later: object): Difference[] {
  const was = new Map(leavesOf(earlier, ''));
  const now = new Map(leavesOf(later, ''));
  const shown = (value: Json = null): Json => (typeof value === 'string' ? shorten(value, 300) : value);
  return [...new Set([...was.keys(), ...now.keys()])]
    .filter((field) => was.get(field) !== now.get(field))
    .map((field) => ({ field, was: shown(was.get(field)), now: shown(now.get(field)) }));
}

/** How the sandbox of a later run differs from that of an earlier run. */
export function driftOf(earlier: Manifest, later: Manifest): Difference[] {
  const comparable = ({
    mounts,
    overlay,
    sharedBytes,
    baseline,
    reportedByGuest,
    unrestoredSystem,
    ...rest
  }: Manifest): object => ({
    ...rest,
    // Different providers have few mounts in common, so report only the change of provider.
    mounts:
      earlier.provider === later.provider &&
      Object.fromEntries(
        // /run always starts empty, so it cannot make two runs differ.
        mounts
          .filter(({ path }) => path !== '/run')
          .map(({ path, writable }) => [path, writable ? 'writable' : 'read-only']),
      ),
  });
  return differences(comparable(earlier), comparable(later));
}
