import { WritError } from './errors.js';
import type { JsonObject } from './json.js';
import type { Actor, Identity } from './record.js';
import type { Grant } from './ticket.js';

export const approvalStates = ['pending', 'approved', 'denied', 'withdrawn', 'expired'] as const;
export type ApprovalState = (typeof approvalStates)[number];

/** A request in brief. Each part is one line of at most 300 characters, with invisible characters spelled out. */
export interface ApprovalSummary {
  /** The capability's name, "undo of NAME" for the undo of a call with steps, or else the action's type. */
  action: string;
  /** The capability's input or the action's payload, as `name=value` pairs. Long values are cut. */
  input: string;
}

export interface DecisionNote {
  reason?: string;
  /** Set if the person answered a question in their MCP client. */
  via?: 'elicitation';
}

/** An approval as the API returns it. */
export type Linked<Shape extends ApprovalListing> = Shape & {
  /** The approval's page in the console. */
  url: string;
  /** Whether the caller may approve requests of its own: it is the owner, and `ownerApprovesOwn` holds. */
  mayApproveOwn: boolean;
};

export interface ApprovalListing {
  approvalId: string;
  state: ApprovalState;
  operationId: string;
  actionType: string;
  summary: ApprovalSummary;
  identity: Identity;
  requestedBy: Actor;
  fingerprint: string;
  grant: Grant;
  /** Why policy asks for an approval. */
  reasons: string[];
  createdAt: string;
  /** For a denied approval: until when the same call over MCP gets the denial. */
  expiresAt: string;
  decision?: DecisionNote & { by: Actor; at: string };
}

export interface Approval extends ApprovalListing {
  /** The request as the caller sent it. */
  request: JsonObject;
  /** What will run, if that differs from the request: its capability, template or environment is filled in. */
  routes?: JsonObject[];
}

function denialOf({ approvalId, decision }: ApprovalListing, advice: string): WritError {
  const who = decision?.by.name ?? `a token with the role ${decision?.by.role}`;
  return new WritError(
    'policy_denied',
    `Approval ${approvalId} was denied by ${who}${decision?.reason ? `: ${decision.reason}` : ''}. ${advice}`,
  );
}

export const approvalDenied = (approval: ApprovalListing): WritError =>
  denialOf(approval, 'To ask again, send a new operationId.');

/** The answer to an agent that makes a denied call again. */
export const callDenied = (approval: ApprovalListing): WritError =>
  denialOf(
    approval,
    `Do not try it another way. The same call gets this answer until ${approval.expiresAt}, unless an approver runs \`writ approvals lift ${approval.approvalId}\`.`,
  );
