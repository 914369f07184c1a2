import { constants } from 'node:fs';
import { posix } from 'node:path';
import { contentOf } from '../../sandboxes/content.js';
import { readRange, sizeOf } from '../../sandboxes/output/output.js';
import type { SandboxProcess } from '../../sandboxes/sandbox-process.js';
import { formatMode } from '../../shared/artifact.js';
import { WORKSPACE } from '../../shared/fields.js';
import type { JsonObject } from '../../shared/json.js';
import { limits, MiB } from '../../shared/limits.js';
import type { Outcome } from '../../shared/outcome.js';
import { oneLine } from '../../shared/text.js';
import { needsOfAction } from '../actions.js';
import { contentWithheld } from '../common/content-withheld.js';
import { previewOf } from '../common/preview.js';
import { processChannel } from '../common/process-channel.js';
import { defineChannel } from '../define-channel.js';
import { type FilesPayload, files } from './action.js';
import { patchedText } from './patch.js';
import { filesScripts, UNCHANGED } from './scripts.js';

const LISTING_BYTES = 16 * MiB;
const types: Record<number, string> = {
  [constants.S_IFREG]: 'file',
  [constants.S_IFDIR]: 'directory',
  [constants.S_IFLNK]: 'symlink',
};

/** Each op runs as a script inside the sandbox, so a path can reach only what a command could reach. */
export const channel = defineChannel(
  files,
  processChannel<FilesPayload>({
    showsLiveOutput: false,

    async plan(payload, context) {
      const path = posix.resolve(WORKSPACE, payload.path);
      if (!('content' in payload)) return { program: { utility: filesScripts[payload.op], args: [path] } };
      const given = await context.content(payload.content);
      const isPatch = payload.op === 'patch';
      const mode = isPatch || given.mode === undefined ? '' : formatMode(given.mode);
      return {
        program: {
          utility: payload.op === 'unpack' ? filesScripts.unpack : filesScripts.write,
          args: [path, mode],
        },
        stdin: isPatch ? contentOf(await patchedText(context, path, given)) : given,
      };
    },

    async conclude(payload, { name, attached, end, failure }, context): Promise<Outcome> {
      const writes = needsOfAction({ actionType: 'files', actionPayload: payload }).sandbox === 'write';
      const what = `${payload.op} ${oneLine(payload.path, 120)}`;
      const report = (await previewOf(attached, 'stderr', context)).text;
      if (failure || end?.exitCode !== 0) {
        const unchanged = !writes || end?.exitCode === UNCHANGED;
        const cause = oneLine(report, 600).replace(/^\/\.writ\/launch: (line )?\d+: /, '');
        return {
          effect: unchanged ? 'none' : end ? 'partial' : 'unknown',
          summary: 'Not done',
          ranToEnd: false,
          error: failure ?? { code: 'file_error', message: `Could not ${what}: ${cause}. Check the path.` },
        };
      }

      const [, mode, bytes, sha256] = /^([0-9a-f]+) (\d+)\n([0-9a-f]{64})?/.exec(report) ?? [];
      const done = { effect: writes ? 'applied' : 'none', ranToEnd: true } as const;
      if (!mode)
        return { ...done, summary: `${what}: ${writes ? 'done' : 'not there'}`, result: { exists: false } };
      const result = { exists: true, ...describeEntry(mode, bytes), sha256 };
      const outcome = { ...done, summary: `${what}: done`, result };
      if (payload.op === 'list')
        return { ...outcome, result: { ...result, ...(await readListing(attached)) } };
      if (payload.op !== 'read') return outcome;
      const content = await previewOf(attached, 'stdout', context);
      // Withhold masked content from a caller, who might write it back. A probe only compares the text.
      if (content.masked && context.output) {
        const advice = 'Print it with a command to see it masked, or remove the secret from it';
        return {
          ...done,
          summary: `${context.known.maskText(what)}: withheld`,
          result: { ...result, withheld: true },
          error: contentWithheld('The file', advice),
        };
      }
      const spooled = { process: name, streams: content.bytes > 0 ? ['stdout' as const] : [] };
      return { ...outcome, result: { ...result, ...content }, spooled };
    },
  }),
);

function describeEntry(hexMode = '0', bytes = '0'): JsonObject {
  const mode = Number.parseInt(hexMode, 16);
  return { type: types[mode & constants.S_IFMT] ?? 'other', bytes: Number(bytes), mode: formatMode(mode) };
}

async function readListing(attached: SandboxProcess): Promise<JsonObject> {
  const output = attached.output('stdout');
  const text = (await readRange(output, 0, Math.min(await sizeOf(output), LISTING_BYTES))).toString();
  const entries = [...text.matchAll(/([0-9a-f]+) (\d+) \.\/([^/]*)\/\n/g)]
    .map(([, mode, bytes, name = '']) => ({ name, ...describeEntry(mode, bytes) }))
    .sort((a, b) => (a.name < b.name ? -1 : 1));
  return {
    entries: entries.slice(0, limits.listedEntries),
    truncated: entries.length > limits.listedEntries,
  };
}
