import { isObject } from '../shared/json.js';
import {
  type CheckResult,
  type Observation,
  type StepReport,
  type StreamName,
  streamNames,
} from '../shared/observation.js';
import { countOf, formatBytes } from '../shared/text.js';

interface PrintOptions {
  json?: boolean;
}

/** Writes to stdout or stderr. Rejects if the write fails, for example with EPIPE. */
export function write(stream: StreamName, data: string | Uint8Array): Promise<void> {
  return new Promise((resolve, reject) =>
    process[stream].write(data, (error) => (error ? reject(error) : resolve())),
  );
}

/** Prints text for people. Control characters are removed, because the text may come from a workload. */
export function printLines(lines: string[], stream: StreamName = 'stdout'): Promise<void> {
  return write(stream, lines.map((line) => `${line.replace(/[^\P{Cc}\n\t]/gu, '')}\n`).join(''));
}

/** Tells the user that live output came too fast, and that `bytes` of it were not shown. */
export function reportSkip(stream: StreamName, bytes: number): void {
  process.stderr.write(
    `\nwrit: skipped ${formatBytes(bytes)} of ${stream}; \`writ logs\` has it all at the end\n`,
  );
}

export const wantsJson = ({ json }: PrintOptions): boolean => json === true || !process.stdout.isTTY;

/** Indents only on a terminal, so that a piped Observation stays within its size limit. */
export function printJson(value: unknown): Promise<void> {
  return write('stdout', `${JSON.stringify(value, undefined, process.stdout.isTTY ? 2 : 0)}\n`);
}

export function printObservation(observation: Observation, options: PrintOptions): Promise<void> {
  if (wantsJson(options)) return printJson(observation);
  const { operationId, effect, effectBasis, result = {} } = observation;
  const { stdout, stderr, exitCode, signal, manifest, masked, ...rest } = result;
  const shown = [
    ...streamNames.flatMap((name) => quoted(name, isObject(result[name]) ? result[name].text : '')),
    ...quoted('result', Object.keys(rest).length > 0 ? JSON.stringify(rest, undefined, 2) : ''),
  ];
  return printLines([
    ...describe(observation),
    ...shown,
    `  operation ${operationId}, effect ${effect}${effect === 'unknown' ? '' : ` (${effectBasis})`}`,
  ]);
}

/** Describes an Observation's status, checks and artifacts, as lines of text. */
export function describe(observation: Observation): string[] {
  const {
    status,
    summary,
    error,
    preconditions = [],
    evidence,
    artifacts,
    skippedArtifacts = [],
    blocked,
    warnings = [],
    omitted = {},
  } = observation;
  return [
    `${status}: ${summary}`,
    ...(error ? [`  ${error.code}: ${error.message}`] : []),
    ...(observation.route ? [`  by the route ${observation.route}`] : []),
    ...(observation.steps ?? []).flatMap(describeStep),
    ...(observation.duplicate
      ? [`  a duplicate: this is the earlier operation ${observation.operationId}`]
      : []),
    ...(observation.undoneBy ? [`  undone by ${observation.undoneBy}`] : []),
    ...(observation.writesInDoubt ?? []).map(
      ({ method, url, cause }) => `  in doubt: ${method} ${url} (${cause})`,
    ),
    ...describeRecovery(observation),
    ...(observation.consoleUrl ? [`  look again or resolve it at ${observation.consoleUrl}`] : []),
    ...describeBackground(observation),
    ...[...preconditions, ...evidence].flatMap(describeCheck),
    ...artifacts.map(
      ({ path, bytes, uri, scan }) =>
        `  ${scan === 'quarantined' ? scan : 'saved'} ${path} (${formatBytes(bytes)}) ${uri}`,
    ),
    ...skippedArtifacts.map(({ path, reason }) => `  not saved: ${path} (${reason})`),
    ...blocked.map(({ host, reason, allow, detail }) =>
      [`  blocked ${host} (${reason}).`, detail, allow && `The rule "${allow}" would allow it.`]
        .filter(Boolean)
        .join(' '),
    ),
    ...warnings.map((warning) => `  warning: ${warning}`),
    ...Object.entries(omitted).map(
      ([list, count]) => `  and ${count} more ${list}: see \`writ get --record\``,
    ),
  ];
}

function describeStep({ name, status, summary, undo }: StepReport): string[] {
  return [
    `  step ${name}: ${status === 'skipped' ? status : `${status}, ${summary}`}`,
    ...(undo ? [`    its undo: ${undo.status}, ${undo.summary}`] : []),
  ];
}

function describeRecovery({ recovery }: Observation): string[] {
  if (!recovery) return [];
  const { sentAt, sends = 1, lastLookup, nextLookupAt, whyNotResent, resolution } = recovery;
  return [
    `  first sent ${sentAt}, ${countOf(sends, 'send')} in all`,
    lastLookup &&
      `  last lookup: ${lastLookup.verdict}, ${lastLookup.unavailable ?? JSON.stringify(lastLookup.actual)}`,
    nextLookupAt && `  next look: ${nextLookupAt}`,
    whyNotResent && `  not sent again: ${whyNotResent}`,
    resolution &&
      `  resolved by ${resolution.who ?? resolution.by}${resolution.reason ? `: ${resolution.reason}` : ''}`,
  ].filter((line) => typeof line === 'string');
}

function describeBackground({ background, operationId }: Observation): string[] {
  if (!background) return [];
  if (!background.running) {
    const masked = streamNames.filter((name) => background[name]?.masked);
    return [
      `  what it left running has ended (${background.stoppedFor ?? `exit ${background.exitCode}`})`,
      ...masked.map((name) => `  a secret in its ${name} was masked`),
    ];
  }
  return [
    ...background.processes.map((line) => `  running: ${line}`),
    `  \`writ cancel ${operationId}\` stops it`,
  ];
}

function describeCheck({ name, passed, output }: CheckResult): string[] {
  return [`  ${passed ? '✓' : '✗'} ${name}`, ...quoted('it printed', output)];
}

function quoted(title: string, text: unknown): string[] {
  if (typeof text !== 'string' || !text) return [];
  return [
    `  ${title}:`,
    ...text
      .trimEnd()
      .split('\n')
      .map((line) => `    ${line}`),
  ];
}

/** Prints a table on a terminal, and JSON otherwise. */
export async function printList<Item>(
  items: Item[],
  options: PrintOptions,
  columns: Record<string, (item: Item) => string | undefined>,
): Promise<void> {
  if (wantsJson(options)) return printJson(items);
  const rows = items.map((item) => Object.values(columns).map((cell) => cell(item) ?? ''));
  await printLines(table([Object.keys(columns), ...rows]));
}

/** Pads the cells so that the columns line up, and returns one line for each row. */
export function table(rows: string[][]): string[] {
  const width = (column: number): number => Math.max(...rows.map((row) => row[column]?.length ?? 0));
  const widths = rows[0]?.map((_, column) => width(column)) ?? [];
  return rows.map((row) =>
    row
      .map((cell, column) => cell.padEnd(widths[column] ?? 0))
      .join('  ')
      .trimEnd(),
  );
}
