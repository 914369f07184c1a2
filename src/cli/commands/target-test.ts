import type { WritClient } from '../../client/client.js';
import { execute } from '../../client/execute.js';
import { asJson, isObject } from '../../shared/json.js';
import type { Observation } from '../../shared/observation.js';
import { countOf } from '../../shared/text.js';
import type { Recoverability, TargetDetails, ToolListing } from '../../shared/tools.js';
import { connect } from '../connect.js';
import { printJson, printLines, table } from '../print.js';
import { changeOf, type TargetOptions } from './target.js';

const TIMEOUT_MS = 30_000;

const RECOVERIES: Record<Recoverability, string> = {
  lookup: 'its lookup',
  idempotency: 'an idempotency key',
  transaction: "the database's transaction status",
};

interface TestReport extends TargetDetails {
  /** Absent if Writ knows of no read to test the target with. */
  connected?: boolean;
  connection: string;
  /** The tools and capabilities whose lost answer only a person could settle. */
  unrecoverable: string[];
  advice: string[];
}

/** Any HTTP status shows that the target can be reached, but 401 says that it refuses the credentials. */
function connectionOf({
  error,
  result = {},
  summary,
}: Observation): Pick<TestReport, 'connected' | 'connection'> {
  const { status, stderr } = result;
  if (typeof status === 'number') return { connected: status !== 401 && status < 502, connection: summary };
  if (!error) return { connected: true, connection: summary };
  const printed = isObject(stderr) && stderr.text ? `\n${String(stderr.text).trimEnd()}` : '';
  return { connected: false, connection: `${error.code}: ${error.message}${printed}` };
}

function adviceOn({ name, kind, tools, capabilities }: TargetDetails): string[] {
  const open = tools.filter(({ writes, recoveredBy }) => writes && !recoveredBy);
  const hinted = open.filter(({ annotations }) => kind !== 'http' && annotations?.readOnlyHint === true);
  const isAnyOpen = open.length > 0 || capabilities.some(({ recoveredBy }) => !recoveredBy);
  const isBare = tools.length + capabilities.length === 0;
  return [
    hinted.length > 0 &&
      `The server says that some only read. If you trust that, add to targets.${name}.reads: ${JSON.stringify(hinted.map((tool) => tool.name))}`,
    kind === 'http' &&
      isAnyOpen &&
      `If the API honours an idempotency key, set targets.${name}.idempotency: { header, windowMs }.`,
    open.length > hinted.length &&
      `Give a tool a read that finds its effect: targets.${name}.tools.TOOL.recovery.lookup.`,
    capabilities.some(({ recoveredBy }) => !recoveredBy) &&
      'Give a capability a read that finds its effect: capabilities.NAME.recovery.lookup.',
    kind === 'mysql' &&
      (isBare || isAnyOpen) &&
      `A write whose commit is lost stays unknown unless targets.${name} has a commitTable, or its request has a recovery.lookup.`,
    isBare &&
      kind !== 'postgres' &&
      kind !== 'mysql' &&
      `A direct write whose answer is lost stays unknown unless its request has a recovery.lookup${kind === 'http' ? `, or targets.${name} has idempotency` : ''}.`,
  ].filter((line) => typeof line === 'string');
}

async function reportOn(client: WritClient, name: string, { user }: TargetOptions): Promise<TestReport> {
  const identity = { onBehalfOf: user };
  const stored = await client.targets.get(name);
  const { listing, ...details } =
    stored.toolsFrom === 'mcp'
      ? await client.targets.refresh(name, identity)
      : { ...stored, listing: undefined };
  const request = stored.testRequest && asJson({ ...stored.testRequest, identity, timeoutMs: TIMEOUT_MS });
  const observation = listing ?? (request && (await execute(client, request, {})));
  const writes = [...details.tools.filter((tool) => tool.writes), ...details.capabilities];
  return {
    ...details,
    ...(observation
      ? connectionOf(observation)
      : { connection: 'not tested, since every action on this target counts as a write' }),
    unrecoverable: writes.filter(({ recoveredBy }) => !recoveredBy).map((write) => write.name),
    advice: adviceOn(details),
  };
}

type Offer = Pick<ToolListing, 'name' | 'recoveredBy'> & Partial<ToolListing>;

function rowOf({ name, writes = true, risk, key = '', recoveredBy }: Offer): string[] {
  const recovery = recoveredBy ? RECOVERIES[recoveredBy] : 'a person';
  return [name, writes ? 'write' : 'read', risk ?? '', writes ? recovery : '', key];
}

function linesOf(report: TestReport): string[] {
  const { name, connected, connection, tools, capabilities, held, skipped, warnings, unrecoverable, advice } =
    report;
  const offers = [...tools, ...capabilities.map((one) => ({ ...one, name: `capability ${one.name}` }))];
  const section = (title: string, lines: string[]): string[] =>
    lines.length > 0 ? ['', title, ...lines.map((line) => line.replace(/^/gm, '  '))] : [];
  const heading = ['NAME', 'KIND', 'RISK', 'A LOST ANSWER IS SETTLED BY', 'KEY'];
  return [
    `${name}: ${connected === undefined ? '' : connected ? 'connected. ' : 'failed. '}${connection}`,
    ...(offers.length > 0 ? ['', ...table([heading, ...offers.map(rowOf)])] : []),
    ...section(`Held back until \`writ target accept ${name}\`:`, held.map(changeOf)),
    ...section(
      'Skipped:',
      skipped.map((tool) => `${tool.name}: ${tool.reason}`),
    ),
    ...section('Check writ.yaml:', warnings),
    ...section(
      unrecoverable.length > 0
        ? `${countOf(unrecoverable.length, 'write')} cannot be recovered: after a lost answer, the call stays unknown until \`writ resolve\`.`
        : 'Recovery:',
      advice,
    ),
  ];
}

export async function test(name: string, options: TargetOptions): Promise<number> {
  const report = await reportOn(await connect(options, { startIfDown: true }), name, options);
  await (options.json ? printJson(report) : printLines(linesOf(report)));
  return report.connected === false ? 1 : 0;
}
