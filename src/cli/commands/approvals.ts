import type { Approval } from '../../shared/approval.js';
import type { Actor } from '../../shared/record.js';
import { type CommonOptions, connect } from '../connect.js';
import { printJson, printLines, printList, table, wantsJson } from '../print.js';

type DecideOptions = CommonOptions & { reason?: string };

/**
 * Matches invisible characters, which a requester could use to hide or reorder text that an approver reads.
 */
const HIDDEN = /[^\P{C}\n]|[^\P{Z} ]|\p{Default_Ignorable_Code_Point}/gu;

/** Replaces invisible characters with JSON escapes, which are valid in both text and JSON output. */
const visible = (text: string): string =>
  text.replace(HIDDEN, (character) =>
    character.replace(/./gs, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`),
  );

const whoIs = ({ name, role, tokenId }: Actor): string =>
  `${name ?? 'an unnamed token'} (${role}, ${tokenId})`;

export async function ls(options: CommonOptions & { all?: boolean }): Promise<void> {
  await printList(await (await connect(options)).approvals.list(options), options, {
    APPROVAL: (one) => one.approvalId,
    STATE: (one) => one.state,
    OPERATION: (one) => visible(one.operationId),
    ACTION: (one) => one.actionType,
    TARGETS: (one) => one.grant.targets.join(','),
    SUBJECT: (one) => visible(one.identity.subject),
    EXPIRES: (one) => one.expiresAt,
  });
}

export async function show(id: string, options: CommonOptions): Promise<void> {
  const approval = await (await connect(options)).approvals.get(id);
  await printLines((wantsJson(options) ? [JSON.stringify(approval)] : describe(approval)).map(visible));
}

export async function approve(id: string, options: DecideOptions): Promise<void> {
  await report(await (await connect(options)).approvals.approve(id, options.reason), options);
}

export async function deny(id: string, options: DecideOptions): Promise<void> {
  await report(await (await connect(options)).approvals.deny(id, options.reason), options);
}

function report(approval: Approval, options: CommonOptions): Promise<void> {
  const { state, operationId, expiresAt } = approval;
  const until = state === 'approved' ? `, and may start until ${expiresAt}` : '';
  return wantsJson(options)
    ? printJson(approval)
    : printLines([visible(`Operation ${operationId} is ${state}${until}.`)]);
}

function describe({
  approvalId,
  state,
  identity,
  requestedBy,
  grant,
  reasons,
  decision,
  expiresAt,
  fingerprint,
  request,
  routes,
}: Approval): string[] {
  const facts = table([
    ['Approval', `${approvalId}, ${state}, until ${expiresAt}`],
    [
      'Subject',
      `${identity.subject}${identity.onBehalfOf ? `, on behalf of ${identity.onBehalfOf}` : ''}, of tenant ${identity.tenant}`,
    ],
    ['Asked by', whoIs(requestedBy)],
    ['May use', `${grant.scopes.join(', ')} (${grant.risk} risk)`],
    ...reasons.map((reason) => ['Because', reason]),
    ...(decision ? [['Decided by', `${whoIs(decision.by)} ${JSON.stringify(decision.reason) ?? ''}`]] : []),
    ['Fingerprint', fingerprint],
  ]);
  const whole = (value: unknown): string => JSON.stringify(value, undefined, 2);
  return [
    ...facts,
    '',
    'The request:',
    whole(request),
    ...(routes ?? []).flatMap((route) => ['', 'It will run as:', whole(route)]),
  ];
}
