import type { Approval, ApprovalListing, DecisionNote } from '../shared/approval.js';
import { WritError } from '../shared/errors.js';
import { actorOf, type Caller } from '../stores/ledger/access/tokens.js';
import { revokeTicket } from './cancel.js';
import type { GatewayDependencies } from './dependencies.js';

// The caller must have the role `approver`. Repeating a decision changes nothing, so each is safe to retry.

export const mayApproveOwn = ({ approvals }: GatewayDependencies, { role }: Caller): boolean =>
  role === 'owner' && approvals.ownerApprovesOwn;

/** Why the caller counts as the requester, and so may not approve. Undefined if the caller may. */
function whyCannotApprove(
  services: GatewayDependencies,
  caller: Caller,
  approval: ApprovalListing,
): string | undefined {
  if (mayApproveOwn(services, caller)) return undefined;
  const { tokenId, name, ancestors, linkMaker } = caller;
  const { requestedBy, identity } = approval;
  if (tokenId === requestedBy.tokenId) return 'this token asked for it';
  if (ancestors.includes(requestedBy.tokenId)) return 'this token was made with the one that asked for it';
  if (name && [requestedBy.name, identity.subject].includes(name)) return `${name} asked for it`;
  return (
    linkMaker &&
    whyCannotApprove(services, linkMaker, approval) &&
    'whoever made your login link asked for it'
  );
}

/** Records a decision, and returns the approval as it then stands. */
async function decide(
  services: GatewayDependencies,
  caller: Caller,
  approval: Approval,
  state: 'approved' | 'denied',
  note: DecisionNote,
): Promise<Approval> {
  if (note.via && !mayApproveOwn(services, caller))
    throw new WritError(
      'forbidden',
      'Only the owner decides by elicitation, and only where ownerApprovesOwn holds. Leave out `via`.',
    );
  const { approvals } = services.ledger;
  const { expireAfterMs, denyForMs } = services.approvals;
  const isDenial = state === 'denied';
  await approvals.decide(approval, isDenial ? ['pending', 'approved'] : ['pending'], state, {
    ...note,
    by: actorOf(caller),
    holdsForMs: isDenial ? denyForMs : expireAfterMs,
  });
  const decided = await approvals.named(caller.tenant, approval.approvalId);
  if (decided.state === state) return decided;
  throw new WritError(
    'not_approvable',
    `Approval ${approval.approvalId} is ${decided.state}, and cannot be ${state} now. Send its request again for a new approval.`,
  );
}

export async function approve(
  services: GatewayDependencies,
  caller: Caller,
  approvalId: string,
  note: DecisionNote,
): Promise<Approval> {
  const approval = await services.ledger.approvals.named(caller.tenant, approvalId);
  const conflict = whyCannotApprove(services, caller, approval);
  if (conflict)
    throw new WritError(
      'forbidden',
      `Nobody approves their own request, and ${conflict}. Ask another approver.`,
    );
  return decide(services, caller, approval, 'approved', note);
}

/** Denies a request, and revokes any tickets that were issued under its approval. */
export async function deny(
  services: GatewayDependencies,
  caller: Caller,
  approvalId: string,
  note: DecisionNote,
): Promise<Approval> {
  const { approvals } = services.ledger;
  const approval = await approvals.named(caller.tenant, approvalId);
  const denied = await decide(services, caller, approval, 'denied', note);
  for (const ticketId of await approvals.ticketIdsOf(approvalId))
    await revokeTicket(services, caller, ticketId);
  return denied;
}

/** Lets a denied call or undo be asked for again. Any other request stays denied under its operationId. */
export async function lift(
  { ledger: { approvals } }: GatewayDependencies,
  caller: Caller,
  approvalId: string,
): Promise<Approval> {
  const approval = await approvals.named(caller.tenant, approvalId);
  if (approval.state !== 'denied')
    throw new WritError(
      'not_approvable',
      `Approval ${approvalId} is ${approval.state}, so it has no denial to lift. \`writ approvals ls --all\` lists the denied ones.`,
    );
  await approvals.lift(approval, actorOf(caller));
  return approvals.named(caller.tenant, approvalId);
}
