import { isUtf8 } from 'node:buffer';
import { posix } from 'node:path';
import picomatch from 'picomatch';
import type { SkippedArtifact } from '../../shared/artifact.js';
import type { Sandbox } from '../sandboxes/provider.js';
import { listFiles, RAW, type RawName } from '../sandboxes/transfer.js';

/** A name as users see it. Where it is not UTF-8, its high bytes are shown as %XX. */
export function displayName(name: RawName): string {
  const bytes = Buffer.from(name, RAW);
  if (isUtf8(bytes)) return bytes.toString();
  return name.replace(/[%\x80-\xff]/g, (byte) => `%${byte.charCodeAt(0).toString(16).toUpperCase()}`);
}

/** Finds what the globs ask for, and names each glob that finds nothing. */
export async function discover(
  sandbox: Sandbox,
  globs: string[],
): Promise<{ names: RawName[]; skipped: SkippedArtifact[] }> {
  const wanted = globs.filter((glob) => !glob.startsWith('!')).map(selector);
  const unwanted = globs.filter((glob) => glob.startsWith('!')).map((glob) => selector(glob.slice(1)));
  const roots = new Set(wanted.map(({ root }) => root));
  const listing = await listFiles(sandbox, roots.has('.') ? ['.'] : [...roots]);

  const idle = new Set(wanted);
  const names = listing.names.filter((name) => {
    const path = displayName(name);
    const matching = wanted.filter(({ matches }) => matches(path));
    for (const used of matching) idle.delete(used);
    return matching.length > 0 && !unwanted.some(({ matches }) => matches(path));
  });
  return {
    names: names.sort(),
    skipped: [
      ...[...idle].map(({ glob }) => ({ path: glob, reason: 'not_found' as const })),
      ...listing.incomplete.map((root) => ({ path: displayName(root), reason: 'unreadable' as const })),
    ],
  };
}

/** A glob also takes all that lies below a folder it names, and a file whose name it is exactly. */
export function selector(glob: string): {
  glob: string;
  root: string;
  isAll: boolean;
  matches(path: string): boolean;
} {
  const pattern = posix.normalize(glob).replace(/\/$/, '').replace(/^\.$/, '**');
  const matches = picomatch([pattern, `${pattern}/**`], { dot: true, flags: 's' });
  const [first = ''] = pattern.split('/');
  return {
    glob,
    isAll: pattern === '**',
    root: /[*?[{(\\|]/.test(first) ? '.' : first,
    matches: (path) => path === pattern || matches(path),
  };
}
