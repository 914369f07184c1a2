import { posix } from 'node:path';
import picomatch from 'picomatch';
import { RE2JS, RE2JSSyntaxException } from 're2js';

/**
 * picomatch's lookaheads against empty, `.` and `..` segments. The paths that we match have no such segments.
 */
const SEGMENT_GUARDS = [
  String.raw`(?!(?:^|\/)\.{1,2}(?:\/|$))`,
  String.raw`(?!\.{1,2}(?:\/|$))`,
  String.raw`(?!\.{0,1}(?:\/|$))`,
  '(?=.)',
];

const patternOf = (glob: string): string => posix.normalize(glob).replace(/\/$/, '').replace(/^\.$/, '**');

export const matchesEverything = (glob: string): boolean => patternOf(glob) === '**';

/** The top-level names below which the globs can match. Returns only `.` if any name could match. */
export function rootsOf(globs: string[]): string[] {
  const firsts = globs.map((glob) => patternOf(glob).split('/')[0] ?? '');
  return firsts.some((first) => first === '.' || /[*?[{(\\|]/.test(first)) ? ['.'] : [...new Set(firsts)];
}

/** Also matches everything below a folder that the glob names, and a file whose name equals the glob's text. */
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
  // JavaScript reads each of these escapes as the plain character. RE2 refuses it, or gives it a meaning.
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
