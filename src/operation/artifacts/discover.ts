import { isUtf8 } from 'node:buffer';
import type { Sandbox } from '../../sandboxes/provider.js';
import { listFiles, RAW, type RawName } from '../../sandboxes/transfer.js';
import type { SkippedArtifact } from '../../shared/artifact.js';
import { hasCode } from '../../shared/errors.js';
import { matcherOf, rootsOf } from '../../shared/globs.js';
import { limits } from '../../shared/limits.js';
import { offload, type Requester } from '../../shared/threads/offload.js';

/** Formats a file name for users. If the name is not valid UTF-8, its non-ASCII bytes are shown as %XX. */
export function displayName(name: RawName): string {
  const bytes = Buffer.from(name, RAW);
  if (isUtf8(bytes)) return bytes.toString();
  return name.replace(/[%\x80-\xff]/g, (byte) => `%${byte.charCodeAt(0).toString(16).toUpperCase()}`);
}

interface Selection {
  names: RawName[];
  /** The globs that match nothing. */
  unmatched: string[];
}

function select(listed: RawName[], wanted: string[], unwanted: string[]): Selection {
  const matchers = wanted.map((glob) => ({ glob, matches: matcherOf(glob) }));
  const exceptions = unwanted.map(matcherOf);
  const unmatched = new Set(matchers);
  const names = listed.filter((name) => {
    const path = displayName(name);
    const matching = matchers.filter(({ matches }) => matches(path));
    for (const used of matching) unmatched.delete(used);
    return matching.length > 0 && !exceptions.some((matches) => matches(path));
  });
  return { names: names.sort(), unmatched: Array.from(unmatched, ({ glob }) => glob) };
}

const selectWithinTime = offload(select, {
  moduleUrl: import.meta.url,
  timeoutMs: limits.globMs,
  overLimit: {
    code: 'artifact_limit',
    subject: 'Matching the artifact globs',
    advice: 'Use fewer globs, and none with !(...).',
  },
});

export interface Discovery {
  names: RawName[];
  skipped: SkippedArtifact[];
  /** Set if matching the globs timed out. `names` then lists every file that the globs might match. */
  overLimit?: string;
}

/** Finds the files that the globs match, and reports each glob that matches nothing. */
export async function discover(requester: Requester, sandbox: Sandbox, globs: string[]): Promise<Discovery> {
  const wanted = globs.filter((glob) => !glob.startsWith('!'));
  const unwanted = globs.filter((glob) => glob.startsWith('!')).map((glob) => glob.slice(1));
  const listing = await listFiles(sandbox, rootsOf(wanted));
  const unreadable = listing.incomplete.map((root) => ({
    path: displayName(root),
    reason: 'unreadable' as const,
  }));
  try {
    const { names, unmatched } = await selectWithinTime(requester, listing.names, wanted, unwanted);
    return {
      names,
      skipped: [...unmatched.map((path) => ({ path, reason: 'not_found' as const })), ...unreadable],
    };
  } catch (error) {
    if (!hasCode(error, 'artifact_limit')) throw error;
    // Fall back to every listed file: a retry would time out too, and saving nothing would lose the work.
    return { names: listing.names, skipped: unreadable, overLimit: error.message };
  }
}
