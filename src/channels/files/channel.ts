import { posix } from 'node:path';
import { beginningOf } from '../../sandboxes/output/output.js';
import type { ProcessSpec } from '../../sandboxes/process-spec.js';
import type { SandboxProcess } from '../../sandboxes/sandbox-process.js';
import { type FileToPack, packFiles } from '../../sandboxes/transfer.js';
import { formatMode } from '../../shared/artifact.js';
import type { Failure } from '../../shared/errors.js';
import { WORKSPACE } from '../../shared/fields.js';
import type { JsonObject } from '../../shared/json.js';
import type { Outcome } from '../../shared/outcome.js';
import { countOf, oneLine } from '../../shared/text.js';
import type { SandboxContext } from '../channel.js';
import { contentWithheld } from '../common/content-withheld.js';
import { previewOf } from '../common/preview.js';
import { type EndedProcess, processChannel } from '../common/process-channel.js';
import { defineChannel } from '../define-channel.js';
import { type FilesPayload, type FilesPayloadOf, files, isWrite } from './action.js';
import { describeEntry, pageBytesOf, pageOfEntries, pageOfLines } from './pages.js';
import { planEdit, planPatch } from './rewrite.js';
import { filesScripts, STALE, UNCHANGED } from './scripts.js';
import { pageOfMatches, planSearch } from './search.js';
import { refusal } from './text-change.js';

const TAR_BLOCK_BYTES = 512;
const ALL_LINES = 2 ** 31 - 1;

const isRanged = ({ startLine, endLine }: FilesPayloadOf<'read'>): boolean =>
  startLine !== undefined || endLine !== undefined;

const modeOf = ({ mode }: FileToPack): string => (mode === undefined ? '' : formatMode(mode));

const script = (name: keyof typeof filesScripts, ...args: (string | number)[]): ProcessSpec['program'] => ({
  utility: filesScripts[name],
  args: args.map(String),
});

async function planWriteMany(
  { files: given }: FilesPayloadOf<'writeMany'>,
  context: SandboxContext,
): Promise<ProcessSpec> {
  const args = [WORKSPACE];
  const staged: Record<string, FileToPack> = {};
  // A tar has a header block for each file, pads each file to whole blocks, and ends with two empty blocks.
  let blocks = 2;
  for (const [index, [path, content]] of Object.entries(given).entries()) {
    const file = await context.content(content);
    args.push(posix.join(WORKSPACE, path), modeOf(file));
    staged[index] = { bytes: file.bytes, open: file.open };
    blocks += 1 + Math.ceil(file.bytes / TAR_BLOCK_BYTES);
  }
  const stdin = { bytes: blocks * TAR_BLOCK_BYTES, open: async () => packFiles(staged) };
  return { program: script('writeMany', ...args), stdin };
}

async function plan(payload: FilesPayload, context: SandboxContext): Promise<ProcessSpec> {
  if (payload.op === 'writeMany') return planWriteMany(payload, context);
  const path = posix.resolve(WORKSPACE, payload.path);
  if (payload.op === 'search') return planSearch(payload, path, context);
  if (payload.op === 'edit') return planEdit(payload, path, context);
  if (payload.op === 'read' && isRanged(payload)) {
    const { startLine = 1, endLine = ALL_LINES } = payload;
    // Print past the page's end, so that a secret which begins on the page is found.
    const bytes = pageBytesOf(context) + context.known.margin;
    return { program: script('readLines', path, startLine, endLine - startLine + 1, bytes) };
  }
  if (!('content' in payload)) return { program: script(payload.op, path) };
  if (payload.op === 'patch') return planPatch(payload, path, context);
  const stdin = await context.content(payload.content);
  return { program: script(payload.op, path, modeOf(stdin)), stdin };
}

const subjectOf = (payload: FilesPayload): string =>
  payload.op === 'writeMany'
    ? `write ${countOf(Object.keys(payload.files).length, 'file')}`
    : `${payload.op} ${oneLine(payload.path, 120)}`;

function failed(payload: FilesPayload, { end, failure }: EndedProcess, report: string): Outcome {
  const isStale = end?.exitCode === STALE;
  const isUnchanged = !isWrite(payload) || isStale || end?.exitCode === UNCHANGED;
  const cause = oneLine(report, 600).replace(/^(\/\.writ\/launch|sh): (line )?\d+: /, '');
  const advice = payload.op === 'search' ? 'Check the path and the pattern' : 'Check the path';
  const error: Failure = isStale
    ? refusal('The file', 'something else wrote to it meanwhile. Read it, and try again').failure
    : { code: 'file_error', message: `Could not ${subjectOf(payload)}: ${cause}. ${advice}.` };
  return {
    effect: isUnchanged ? 'none' : end ? 'partial' : 'unknown',
    summary: 'Not done',
    ranToEnd: false,
    error: failure ?? error,
  };
}

/** The part of a result that depends on the op. `note` is what the script printed after the path's metadata. */
async function detailsOf(
  payload: FilesPayload,
  attached: SandboxProcess,
  note: string,
  context: SandboxContext,
): Promise<JsonObject> {
  const output = attached.output('stdout');
  switch (payload.op) {
    case 'list':
      return pageOfEntries(payload, output, context);
    case 'search':
      return pageOfMatches(payload, note, output, context);
    case 'edit':
      return { replacements: Number(await beginningOf(output)) };
    case 'read':
      return isRanged(payload)
        ? pageOfLines(payload, Number(note), output, context)
        : previewOf(attached, 'stdout', context);
    default:
      return {};
  }
}

async function conclude(
  payload: FilesPayload,
  ended: EndedProcess,
  context: SandboxContext,
): Promise<Outcome> {
  const { name, attached } = ended;
  const report = (await previewOf(attached, 'stderr', context)).text;
  if (ended.failure || ended.end?.exitCode !== 0) return failed(payload, ended, report);

  const what = subjectOf(payload);
  const [metadata = '', mode, bytes, sha256] =
    /^([0-9a-f]+) (\d+)\n(?:([0-9a-f]{64}).*\n)?/.exec(report) ?? [];
  const done = { effect: isWrite(payload) ? 'applied' : 'none', ranToEnd: true } as const;
  if (!mode)
    return {
      ...done,
      summary: `${what}: ${isWrite(payload) ? 'done' : 'not there'}`,
      result: { exists: false },
    };
  const facts = { exists: true, ...describeEntry(mode, bytes), sha256 };
  const content = await attached.output('stdout').stat();
  // Withhold masked content from a caller, who might write it back. A probe only compares the text.
  if (payload.op === 'read' && content.isMasked && context.output) {
    const advice = 'Print it with a command to see it masked, or remove the secret from it';
    return {
      ...done,
      summary: `${context.known.maskText(what)}: withheld`,
      result: { ...facts, withheld: true },
      error: contentWithheld('The file', advice),
    };
  }
  const details = await detailsOf(payload, attached, report.slice(metadata.length), context);
  const outcome = { ...done, summary: `${what}: done`, result: { ...facts, ...details } };
  if (payload.op !== 'read' || isRanged(payload)) return outcome;
  return { ...outcome, spooled: { process: name, streams: content.bytes > 0 ? ['stdout'] : [] } };
}

const asProcess = processChannel<FilesPayload>({ showsLiveOutput: false, plan, conclude });

/** Each op runs as a script inside the sandbox, so a path can reach only what a command could reach. */
export const channel = defineChannel<typeof files, 'sessions'>(files, {
  ...asProcess,
  // Changes to one file take turns. Models send several edits at once, and each must build on the last.
  perform: (payload, context) =>
    payload.op === 'edit' || payload.op === 'patch'
      ? context.sessions.takeTurn(`file ${posix.resolve(WORKSPACE, payload.path)}`, () =>
          asProcess.perform(payload, context),
        )
      : asProcess.perform(payload, context),
});
