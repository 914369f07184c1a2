import { isUtf8 } from 'node:buffer';
import { buffer, text } from 'node:stream/consumers';
import { applyPatch, parsePatch, type StructuredPatch } from 'diff';
import { messageOf, WritError } from '../../shared/errors.js';
import { limits } from '../../shared/limits.js';
import { formatBytes } from '../../shared/text.js';
import type { Content, Sandbox } from '../sandboxes/provider.js';

/** The file's text with a unified diff applied. It changes nothing itself. */
export async function patchedText(sandbox: Sandbox, path: string, diff: Content): Promise<string> {
  const refuse = (why: string): WritError =>
    new WritError('patch_rejected', `${path} was not changed: ${why}.`);
  const tooLarge = `the file and the diff must each be at most ${formatBytes(limits.patchedFileBytes)}`;
  if (diff.bytes > limits.patchedFileBytes) throw refuse(tooLarge);

  const diffText = await text(await diff.open());
  let patches: StructuredPatch[];
  try {
    patches = parsePatch(diffText).filter((patch) => patch.hunks.length > 0);
  } catch (error) {
    throw refuse(`the diff is malformed (${messageOf(error)}). Send a unified diff`);
  }
  const [patch] = patches;
  if (!patch || patches.length > 1) {
    throw refuse('the content must be a unified diff of one file. For several, run `git apply`');
  }

  const script = `[ ! -f "$1" ] || head -c ${limits.patchedFileBytes + 1} "$1"`;
  const { stdout, finished } = await sandbox.provider.tool(sandbox.id, {
    script,
    args: [path],
    overridePermissions: true,
  });
  const current = await buffer(stdout);
  await finished;
  if (current.length > limits.patchedFileBytes) throw refuse(tooLarge);
  if (!isUtf8(current)) throw refuse('it is not UTF-8 text. Write it whole');
  const patched = applyPatch(current.toString(), patch);
  if (patched === false) throw refuse('the diff does not match it. Read the file and make the diff again');
  return patched;
}
