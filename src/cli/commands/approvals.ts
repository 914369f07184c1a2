import type { Approval, Linked } from '../../shared/approval.js';
import type { Actor } from '../../shared/record.js';
import { type CommonOptions, connect } from '../connect.js';
import { printJson, printLines, printList, table, wantsJson } from '../print.js';

type DecideOptions = CommonOptions & { reason?: string };

/**
 * Matches invisible characters, which a requester could use to hide or reorder text that an approver reads.
 */
const HIDDEN = /[^\P{C}\n]|[^\P{Z} ]|\p{Default_Ignorable_Code_Point}/gu;

/** Replaces invisible characters with JSON escapes, which are valid in both text and JSON output. */
const escapeInvisible = (text: string): string =>
  text.replace(HIDDEN, (character) =>
    character.replace(/./gs, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`),
  );

const describeActor = ({ name, role, tokenId }: Actor): string =>
  `${name ?? 'an unnamed token'} (${role}, ${tokenId})`;

export async function ls(options: CommonOptions & { all?: boolean }): Promise<void> {
  await printList(await (await connect(options)).approvals.list(options), options, {
    APPROVAL: (one) => one.approvalId,
    STATE: (one) => one.state,
    OPERATION: (one) => escapeInvisible(one.operationId),
    ACTION: (one) => one.summary.action,
    TARGETS: (one) => one.grant.targets.join(','),
    SUBJECT: (one) => escapeInvisible(one.identity.subject),
    EXPIRES: (one) => one.expiresAt,
    INPUT: (one) => one.summary.input,
  });
}

export async function show(id: string, options: CommonOptions): Promise<void> {
  const approval = await (await connect(options)).approvals.get(id);
  await printLines(
    (wantsJson(options) ? [JSON.stringify(approval)] : describe(approval)).map(escapeInvisible),
  );
}

export async function approve(id: string, options: DecideOptions): Promise<void> {
  await printDecision(await (await connect(options)).approvals.approve(id, options.reason), options);
}

export async function deny(id: string, options: DecideOptions): Promise<void> {
  await printDecision(await (await connect(options)).approvals.deny(id, options.reason), options);
}

export async function lift(id: string, options: CommonOptions): Promise<void> {
  const approval = await (await connect(options)).approvals.lift(id);
  await (wantsJson(options)
    ? printJson(approval)
    : printLines(['The same call may ask for an approval again.']));
}

function printDecision(approval: Approval, options: CommonOptions): Promise<void> {
  const { state, operationId, expiresAt } = approval;
  const until = state === 'approved' ? `, and may start until ${expiresAt}` : '';
  return wantsJson(options)
    ? printJson(approval)
    : printLines([escapeInvisible(`Operation ${operationId} is ${state}${until}.`)]);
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
  url,
}: Linked<Approval>): string[] {
  const facts = table([
    ['Approval', `${approvalId}, ${state}, until ${expiresAt}`],
    [
      'Subject',
      `${identity.subject}${identity.onBehalfOf ? `, on behalf of ${identity.onBehalfOf}` : ''}, of tenant ${identity.tenant}`,
    ],
    ['Asked by', describeActor(requestedBy)],
    ['May use', `${grant.scopes.join(', ')} (${grant.risk} risk)`],
    ...reasons.map((reason) => ['Because', reason]),
    ...(decision
      ? [
          [
            'Decided by',
            `${describeActor(decision.by)}${decision.via ? `, by ${decision.via}` : ''} ${JSON.stringify(decision.reason) ?? ''}`,
          ],
        ]
      : []),
    ['Fingerprint', fingerprint],
    ['Page', url],
  ]);
  const indentedJson = (value: unknown): string => JSON.stringify(value, undefined, 2);
  return [
    ...facts,
    '',
    'The request:',
    indentedJson(request),
    ...(routes ?? []).flatMap((route) => ['', 'It will run as:', indentedJson(route)]),
  ];
}
