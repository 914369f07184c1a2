import { posix } from 'node:path';
import picomatch from 'picomatch';
import { RE2JS, RE2JSSyntaxException } from 're2js';

/**
 * The lookaheads that picomatch adds to exclude empty, `.` and `..` segments. RE2 has no lookahead, so they
 * are removed. That is safe because the paths that Writ matches have no such segments.
 */
const SEGMENT_GUARDS = [
  String.raw`(?!(?:^|\/)\.{1,2}(?:\/|$))`,
  String.raw`(?!\.{1,2}(?:\/|$))`,
  String.raw`(?!\.{0,1}(?:\/|$))`,
  '(?=.)',
];

const patternOf = (glob: string): string => posix.normalize(glob).replace(/\/$/, '').replace(/^\.$/, '**');

export const matchesEverything = (glob: string): boolean => patternOf(glob) === '**';

/**
 * The top-level names below which the globs can match: `src/**` gives `src`. Returns only `.` if any name
 * could match.
 */
export function rootsOf(globs: string[]): string[] {
  const firsts = globs.map((glob) => patternOf(glob).split('/')[0] ?? '');
  return firsts.some((first) => first === '.' || /[*?[{(\\|]/.test(first)) ? ['.'] : [...new Set(firsts)];
}

/**
 * Returns a test of a path against the glob. The glob `dist` also matches everything below `dist`, and
 * `[id].js` also matches a file with exactly that name.
 */
export function matcherOf(glob: string): (path: string) => boolean {
  const pattern = patternOf(glob);
  const expressions = [pattern, `${pattern}/**`].map((variant) =>
    inLinearTime(picomatch.makeRe(variant, { dot: true, flags: 's' })),
  );
  return (path) => path === pattern || expressions.some((expression) => expression.test(path));
}

/** Compiles for RE2, which never backtracks. RE2 has no lookahead, so a glob with `!(...)` stays a RegExp. */
function inLinearTime(expression: RegExp): { test(path: string): boolean } {
  const source = SEGMENT_GUARDS.reduce((text, guard) => text.replaceAll(guard, ''), expression.source);
  // Drop the backslash from escapes such as `\Q` and `\é`. JavaScript reads them as the plain character,
  // while RE2 refuses them or gives them a meaning.
  const unescaped = source.replace(/\\(.)/gsu, (pair, next: string) =>
    next > '\x7f' || 'aACEpPQz'.includes(next) ? next : pair,
  );
  try {
    return RE2JS.compile(unescaped, RE2JS.DOTALL);
  } catch (error) {
    if (error instanceof RE2JSSyntaxException) return expression;
    throw error;
  }
}
