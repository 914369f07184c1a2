import { isUtf8 } from 'node:buffer';
import { buffer, text } from 'node:stream/consumers';
import { applyPatch, parsePatch, type StructuredPatch } from 'diff';
import type { Content } from '../../sandboxes/content.js';
import { messageOf, WritError } from '../../shared/errors.js';
import { KiB, limits } from '../../shared/limits.js';
import { formatBytes } from '../../shared/text.js';
import { offload } from '../../shared/threads/offload.js';
import type { SandboxContext } from '../channel.js';

/** Above this size, even splitting the text into lines would block the main thread for too long. */
const MAIN_THREAD_CHARACTERS = 256 * KiB;

const refusal = (path: string, why: string): WritError =>
  new WritError('patch_rejected', `${path} was not changed: ${why}.`);

function applyDiff(path: string, current: string, diff: string): string {
  let patches: StructuredPatch[];
  try {
    patches = parsePatch(diff).filter((patch) => patch.hunks.length > 0);
  } catch (error) {
    throw refusal(path, `the diff is malformed (${messageOf(error)}). Send a unified diff`);
  }
  const [patch] = patches;
  if (!patch || patches.length > 1)
    throw refusal(path, 'the content must be a unified diff of one file. For several, run `git apply`');
  const patched = applyPatch(current, patch);
  if (patched === false)
    throw refusal(path, 'the diff does not match it. Read the file and make the diff again');
  return patched;
}

// Apply under a time limit: a hunk that does not fit is tried at every line, which is quadratic where the
// lines repeat.
const applyWithinTime = offload(applyDiff, {
  moduleUrl: import.meta.url,
  isLarge: ([, current, diff]) => current.length + diff.length > MAIN_THREAD_CHARACTERS,
  overLimit: {
    code: 'patch_rejected',
    subject: 'The file was not changed: finding where the diff fits',
    advice: 'Read the file and make the diff again, or write the file whole.',
  },
});

/** Returns the file's text with a unified diff applied. Does not write the file. */
export async function patchedText(
  { sandbox, requester }: SandboxContext,
  path: string,
  diff: Content,
): Promise<string> {
  const tooLarge = `the file and the diff must each be at most ${formatBytes(limits.patchedFileBytes)}`;
  if (diff.bytes > limits.patchedFileBytes) throw refusal(path, tooLarge);

  const script = `[ ! -f "$1" ] || head -c ${limits.patchedFileBytes + 1} "$1"`;
  const { stdout, finished } = await sandbox.provider.tool(sandbox.id, {
    script,
    args: [path],
    overridePermissions: true,
  });
  const current = await buffer(stdout);
  await finished;
  if (current.length > limits.patchedFileBytes) throw refusal(path, tooLarge);
  if (!isUtf8(current)) throw refusal(path, 'it is not UTF-8 text. Write it whole');
  return applyWithinTime(requester, path, current.toString(), await text(await diff.open()));
}
