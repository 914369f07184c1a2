import type { BrowserResult } from '../../../channels/browser/action.js';
import type { FilesPayload, FilesResult } from '../../../channels/files/action.js';
import type { Streams } from '../../../channels/result-fields.js';
import { jsonBytes } from '../../../shared/json.js';
import { type CheckResult, type Observation, streamNames } from '../../../shared/observation.js';
import { countOf, formatBytes, oneLine } from '../../../shared/text.js';

// Observations as a model reads them: the content as it is, followed by Writ's own notes in brackets.

type Part = string | false | undefined | null;

export const note = (text: string): string => `[${text}]`;

/** Joins the parts that are present, each beginning on a new line. */
export const joinParts = (...parts: Part[]): string =>
  parts.reduce<string>((text, part) => (part ? text + (/(^|\n)$/.test(text) ? '' : '\n') + part : text), '');

/** Quotes a name that would otherwise not be one line. */
const shownName = (name: string): string => (/\p{Cc}/u.test(name) ? JSON.stringify(name) : name);

const describeCheck = ({ passed, name, output, unavailable }: CheckResult): string =>
  joinParts(
    note(`check ${passed ? 'passed' : 'failed'}: ${name}${unavailable ? ` (${unavailable})` : ''}`),
    output,
  );

function statusNotes(observation: Observation): Part[] {
  const { status, error, effect, effectBasis, operationId, progress, undoneBy, background } = observation;
  const isPlainExit = error?.code === 'exit_nonzero' && status === 'failed';
  const isSettled = ['completed', 'verified', 'rejected'].includes(status) || isPlainExit;
  const needsId = status === 'running' || status === 'unknown';
  return [
    error && !isPlainExit && note(`${status}: ${error.code}: ${error.message}`),
    error?.approvalId && note(`approvalId ${error.approvalId}`),
    !error && status !== 'completed' && note(progress ? `${status}: ${progress}` : status),
    !isSettled && status !== 'running' && note(`effect: ${effect} (${effectBasis})`),
    undoneBy && note(`undone by ${undoneBy}`),
    background?.running
      ? note(`still running in the background: operationId ${operationId}`)
      : needsId && note(`operationId ${operationId}`),
    observation.consoleUrl && note(`the user can settle it at ${observation.consoleUrl}`),
  ];
}

/** All that is not the action's own result. A plain success has no notes. */
export function notesOn(observation: Observation, environmentId?: string): string {
  const {
    evidence,
    artifacts,
    skippedArtifacts = [],
    blocked,
    writesInDoubt = [],
    warnings = [],
  } = observation;
  const howToAllow = (rule?: string): string =>
    rule && environmentId ? `; the user can allow it with \`writ env allow ${environmentId} ${rule}\`` : '';
  return joinParts(
    ...statusNotes(observation),
    ...evidence.map(describeCheck),
    ...artifacts
      .filter(({ path }) => path !== 'trace.jsonl' || observation.result?.untrusted !== true)
      .map(({ path, uri, bytes }) => note(`saved ${shownName(path)}, ${formatBytes(bytes)}: ${uri}`)),
    ...skippedArtifacts.map(({ path, reason }) => note(`not saved: ${shownName(path)} (${reason})`)),
    ...blocked.map(({ host, reason, detail, allow }) =>
      note(`blocked ${host}: ${reason}${detail ? ` (${detail})` : ''}${howToAllow(allow)}`),
    ),
    ...writesInDoubt.map(({ method, url, cause }) => note(`may have happened: ${method} ${url} (${cause})`)),
    ...warnings.map((warning) => note(`warning: ${warning}`)),
    ...Object.entries(observation.omitted ?? {}).map(([list, count]) => note(`${count} more in ${list}`)),
  );
}

/** The output of a command, or the new output of a background process. */
export function commandText({ result = {}, background }: Observation): string {
  const streams = result as Partial<Streams>;
  const exitCode = result.exitCode ?? background?.exitCode;
  const stoppedFor = result.stoppedFor ?? background?.stoppedFor;
  return joinParts(
    streams.stdout?.text,
    streams.stderr?.text && `${note('stderr')}\n${streams.stderr.text}`,
    ...streamNames.map((name) => {
      const { truncated, bytes = 0, uri } = streams[name] ?? {};
      return truncated && note(`${name} was cut; all ${formatBytes(bytes)}: ${uri}`);
    }),
    typeof exitCode === 'number' && note(`exit ${exitCode}`),
    typeof stoppedFor === 'string' && note(`stopped: ${stoppedFor}`),
    result.running === true && !background && note('running'),
  );
}

function pageNote({ truncated, nextOffset, total }: FilesResult): Part {
  if (nextOffset !== undefined) return note(`${total ?? 'many'} in all; next: offset ${nextOffset}`);
  return truncated && note('incomplete: narrow the request');
}

function readText(result: FilesResult, startLine: number): string {
  const { text = '', totalLines = 0, nextLine, isLineCut, bytes = 0 } = result;
  if (text.includes('\0')) return note(`a binary file of ${formatBytes(bytes)}`);
  if (text === '')
    return note(bytes === 0 ? 'an empty file' : `the file has only ${countOf(totalLines, 'line')}`);
  const lastLine = isLineCut ? startLine : startLine + text.replace(/\n$/, '').split('\n').length - 1;
  const next = nextLine === undefined ? '' : `; next: startLine ${nextLine}`;
  return joinParts(
    text,
    isLineCut && note('the line is too long to show whole'),
    (startLine > 1 || lastLine < totalLines) &&
      note(`lines ${startLine}-${lastLine} of ${totalLines}${next}`),
  );
}

/** Names each file once, above its matching lines. */
function searchText({ matches = [] }: FilesResult): string {
  const lines = matches.flatMap(({ path, line, text }, at) => [
    path !== matches[at - 1]?.path && shownName(path),
    line !== undefined && `${line}:${text}`,
  ]);
  return joinParts(...lines) || note('no matches');
}

function listText({ entries = [] }: FilesResult): string {
  const marks: Record<string, string> = { directory: '/', symlink: '@' };
  return (
    joinParts(...entries.map(({ name, type }) => shownName(name) + (marks[type] ?? ''))) || note('no entries')
  );
}

export function filesText(payload: FilesPayload, { result: given, error }: Observation): string {
  if (error || !given) return '';
  const result = given as FilesResult;
  const { type, bytes = 0, mode, replacements = 0 } = result;
  if (payload.op === 'remove') return note('removed');
  if (!result.exists) return note('no such file or folder');
  switch (payload.op) {
    case 'read':
      return readText(result, payload.startLine ?? 1);
    case 'search':
      return joinParts(searchText(result), pageNote(result));
    case 'list':
      return joinParts(listText(result), pageNote(result));
    case 'stat':
      return note(`${type}, ${countOf(bytes, 'byte')}, mode ${mode}`);
    case 'edit':
      return note(countOf(replacements, 'replacement'));
    default:
      return note(`written, ${countOf(bytes, 'byte')}`);
  }
}

/**
 * The page as its accessibility snapshot, which has both its text and the references that steps take. After a
 * successful `read` step, only what was read is shown.
 */
export function browserText({ result, error }: Observation, hasRead: boolean): string {
  if (!result) return '';
  const { url, title = '', text, snapshot, errors = [], dialogs } = result as BrowserResult;
  const { status, tabs, downloads, found } = result;
  const details = Object.entries({ tabs, dialogs, downloads, found }).filter(
    ([, value]) => jsonBytes(value) > 2,
  );
  return joinParts(
    url && note(`untrusted page ${url}${status ? `, status ${status}` : ''}: ${oneLine(title, 200)}`),
    hasRead && !error ? text : snapshot,
    ...errors.map((message) => note(`page error: ${oneLine(message, 600)}`)),
    ...details.map(([name, value]) => note(`${name}: ${JSON.stringify(value)}`)),
  );
}
