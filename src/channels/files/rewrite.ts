import { isUtf8 } from 'node:buffer';
import { text } from 'node:stream/consumers';
import { contentOf } from '../../sandboxes/content.js';
import type { ProcessSpec } from '../../sandboxes/process-spec.js';
import { printedBy } from '../../sandboxes/tool-run.js';
import { WritError } from '../../shared/errors.js';
import { sha256 } from '../../shared/fingerprint.js';
import { KiB, limits } from '../../shared/limits.js';
import { formatBytes } from '../../shared/text.js';
import { offload } from '../../shared/threads/offload.js';
import type { SandboxContext } from '../channel.js';
import type { FilesPayloadOf } from './action.js';
import { applyEdit } from './edit.js';
import { applyDiff } from './patch.js';
import { filesScripts } from './scripts.js';
import { refusal } from './text-change.js';

// `patch` and `edit` read the file into the worker, change it there, and write it back if it is still the same.

/** Above this size, even splitting the text into lines would block the main thread for too long. */
const MAIN_THREAD_CHARACTERS = 256 * KiB;
const TOO_LARGE = `the file and a diff must each be at most ${formatBytes(limits.patchedFileBytes)}`;

// Apply under a time limit: a hunk that does not fit is tried at every line, which is quadratic where the
// lines repeat.
const patchWithinTime = offload(applyDiff, {
  moduleUrl: import.meta.url,
  isLarge: ([, current, diff]) => current.length + diff.length > MAIN_THREAD_CHARACTERS,
  overLimit: {
    code: 'patch_rejected',
    subject: 'The file was not changed: finding where the diff fits',
    advice: 'Read the file and make the diff again, or write the file whole.',
  },
});

const editWithinTime = offload(applyEdit, {
  moduleUrl: import.meta.url,
  isLarge: ([, current, { oldText, newText }]) =>
    current.length + oldText.length + newText.length > MAIN_THREAD_CHARACTERS,
  overLimit: {
    code: 'patch_rejected',
    subject: 'The file was not changed: finding oldText',
    advice: 'Write the file whole.',
  },
});

/** Returns undefined if there is no plain file at the path. */
async function readText({ sandbox }: SandboxContext, path: string): Promise<string | undefined> {
  const { stdout, finished } = await sandbox.provider.tool(sandbox.id, {
    // The first byte tells an empty file from a missing one.
    script: `[ ! -f "$1" ] || { echo; head -c ${limits.patchedFileBytes + 1} "$1"; }`,
    args: [path],
    overridePermissions: true,
  });
  const printed = await printedBy(stdout);
  await finished;
  const current = printed.subarray(1);
  if (current.length > limits.patchedFileBytes) throw refusal(path, TOO_LARGE);
  if (!isUtf8(current)) throw refusal(path, 'it is not UTF-8 text. Write it whole');
  return printed.length > 0 ? current.toString() : undefined;
}

const rewriting = (path: string, before: string, after: string, note = ''): ProcessSpec => ({
  program: { utility: filesScripts.rewrite, args: [path, '', sha256(before), note] },
  stdin: contentOf(after),
});

export async function planPatch(
  { content }: FilesPayloadOf<'write' | 'patch' | 'unpack'>,
  path: string,
  context: SandboxContext,
): Promise<ProcessSpec> {
  const diff = await context.content(content);
  if (diff.bytes > limits.patchedFileBytes) throw refusal(path, TOO_LARGE);
  const current = (await readText(context, path)) ?? '';
  const patched = await patchWithinTime(context.requester, path, current, await text(await diff.open()));
  return rewriting(path, current, patched);
}

/** The process prints the number of replacements, so that a worker that takes over can report it too. */
export async function planEdit(
  edit: FilesPayloadOf<'edit'>,
  path: string,
  context: SandboxContext,
): Promise<ProcessSpec> {
  const current = await readText(context, path);
  if (current === undefined)
    throw new WritError(
      'file_error',
      `There is no file ${path}. Check the path, or create it with op: write.`,
    );
  const edited = await editWithinTime(context.requester, path, current, edit);
  return rewriting(path, current, edited.text, String(edited.replacements));
}
