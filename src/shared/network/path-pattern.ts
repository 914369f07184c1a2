/** A path in which `*` stands for any run of characters, slashes too. */
export type PathPattern = string;

/** Normalises percent-encoding, so that `/%61dmin` matches a rule for `/admin`. */
export function canonicalPath(path: string): string {
  return path.replace(/%[0-9a-f]{2}/gi, (escaped) => {
    const character = String.fromCharCode(Number.parseInt(escaped.slice(1), 16));
    return /[\w.~-]/.test(character) ? character : escaped.toUpperCase();
  });
}

export function parsePathPattern(text: string): PathPattern {
  if (/[?#]/.test(text)) throw new Error('a path is matched without its query; drop the "?" or "#" part');
  if (mayTraverse(text)) throw new Error('a path cannot hold ".."');
  return canonicalPath(new URL(`http://host${text}`).pathname);
}

/**
 * Whether the path could lead to a parent folder. Some servers decode first, and read `..%2F` or `..;/` as
 * `..`.
 */
export function mayTraverse(path: string): boolean {
  const decoded = path.replace(/%(?:25)*([0-9a-f]{2})/gi, (_, hex) =>
    String.fromCharCode(Number.parseInt(hex, 16)),
  );
  return decoded.split(/[/\\;?#\p{Cc} ]/u).includes('..');
}

/** Never matches a path that could lead to a parent folder. `pathname` must come from a parsed URL. */
export function matchesPath(pattern: PathPattern, pathname: string): boolean {
  return !mayTraverse(pathname) && matchesWildcard(pattern, canonicalPath(pathname));
}

/** Matches a pattern with `*` wildcards. Unlike a regular expression, this never backtracks. */
export function matchesWildcard(pattern: string, text: string): boolean {
  const [first = '', ...rest] = pattern.split('*');
  const last = rest.pop();
  if (last === undefined) return text === first;
  if (!text.startsWith(first)) return false;
  let position = first.length;
  for (const part of rest) {
    const found = text.indexOf(part, position);
    if (found < 0) return false;
    position = found + part.length;
  }
  return text.length - last.length >= position && text.endsWith(last);
}
