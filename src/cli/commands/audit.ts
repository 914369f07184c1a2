import { createInterface } from 'node:readline';
import { Readable } from 'node:stream';
import type { Administration } from '../../client/administration.js';
import { type AuditLine, type ChainReport, openCheckpoint, verifyChain } from '../../shared/audit.js';
import { WritError } from '../../shared/errors.js';
import { countOf, oneLine } from '../../shared/text.js';
import { type CommonOptions, connect } from '../connect.js';
import { printJson, printLines, printList, wantsJson, write } from '../print.js';
import { bytesOf } from '../request-file.js';
import { installationKey, type KeyOptions, parseJson, readEnvelope, trustedKeys } from '../signed-files.js';

export async function ls(options: CommonOptions & { operation?: string }): Promise<void> {
  const entries = [];
  for await (const { entry } of (await connect(options)).admin.auditLines(options.operation))
    entries.push(entry);
  await printList(entries, options, {
    ENTRY: (one) => String(one.sequence),
    AT: (one) => one.at,
    EVENT: (one) => one.event,
    BY: ({ actor }) => actor && (actor.name ?? `${actor.role} ${actor.tokenId}`),
    OPERATION: (one) => one.operationId && oneLine(one.operationId, 60),
  });
}

export async function exportLog(options: CommonOptions): Promise<void> {
  for await (const line of (await connect(options)).admin.auditLines())
    await write('stdout', `${JSON.stringify(line)}\n`);
}

export async function checkpoint(options: CommonOptions): Promise<void> {
  await printJson(await (await connect(options)).admin.checkpoint());
}

export async function key(options: CommonOptions): Promise<void> {
  await write('stdout', await installationKey(options));
}

async function* linesOf(file: string): AsyncGenerator<AuditLine> {
  let number = 0;
  for await (const line of createInterface({
    input: Readable.from(bytesOf(file)),
    crlfDelay: Number.POSITIVE_INFINITY,
  })) {
    number++;
    if (line.includes('\0'))
      throw new WritError('invalid_request', `${file} is not UTF-8 text. Save it as UTF-8.`);
    if (line.trim()) yield { ...(parseJson(line.trim(), `Line ${number} of ${file}`) as AuditLine) };
  }
}

/** The exported log in `file`, or else the live log. Neither is read until `lines` is iterated. */
async function openLog(
  file: string | undefined,
  options: CommonOptions,
): Promise<{ admin?: Administration; lines: AsyncGenerator<AuditLine> }> {
  if (file !== undefined) return { lines: linesOf(file) };
  const { admin } = await connect(options, { startIfDown: true });
  return { admin, lines: admin.auditLines() };
}

export async function verify(
  file: string | undefined,
  options: KeyOptions & { checkpoint?: string[] },
): Promise<void> {
  const { admin, lines } = await openLog(file, options);
  // Read the head (the log's latest position) before the entries. If it were read afterwards, an entry
  // appended in between would make the log look truncated.
  const head = await admin?.auditHead();
  const keys = await trustedKeys(options);
  const givenCheckpoints = await Promise.all(
    (options.checkpoint ?? []).map(async (name) => openCheckpoint(await readEnvelope(name), keys, name)),
  );
  const tenant = head?.tenant ?? options.tenant ?? givenCheckpoints[0]?.tenant;
  const otherTenantCheckpoint = givenCheckpoints.find((one) => one.tenant !== tenant);
  if (otherTenantCheckpoint)
    throw new WritError(
      'invalid_request',
      `A checkpoint is of tenant ${otherTenantCheckpoint.tenant}, not ${tenant}. Check --tenant.`,
    );
  const storedCheckpoints = head?.checkpoint
    ? [openCheckpoint(head.checkpoint, keys, "The log's last checkpoint")]
    : [];
  const through = [...givenCheckpoints, ...storedCheckpoints, ...(head ? [head] : [])];
  const report = await verifyChain(lines, { tenant, keys, through });
  if (!admin && report.entries === 0)
    throw new WritError('invalid_request', `${file} holds no entry. Check which file it is.`);
  await (wantsJson(options)
    ? printJson({ verified: true, ...report })
    : printLines(describe(report, givenCheckpoints.length > 0)));
}

function describe(
  { tenant, entries, sequence, signedThrough }: ChainReport,
  hasCheckpoint: boolean,
): string[] {
  const signed =
    signedThrough > 0 ? `signed through entry ${signedThrough} of ${sequence}` : 'with no checkpoint yet';
  return [
    `The audit log of ${tenant} is whole: ${countOf(entries, 'record')}, ${signed}.`,
    ...(entries < sequence
      ? [
          `It begins with a purge, which removed the first ${sequence - entries}. No checkpoint of those can be checked.`,
        ]
      : []),
    ...(hasCheckpoint
      ? []
      : ['Only a checkpoint that was kept elsewhere can show a cut tail: see --checkpoint.']),
  ];
}
