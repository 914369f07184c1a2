import { WritError } from './errors.js';
import type { JsonObject } from './json.js';
import type { Actor, Identity } from './record.js';
import type { Grant } from './ticket.js';

export const approvalStates = ['pending', 'approved', 'denied', 'withdrawn', 'expired'] as const;
export type ApprovalState = (typeof approvalStates)[number];

export interface ApprovalListing {
  approvalId: string;
  state: ApprovalState;
  operationId: string;
  actionType: string;
  identity: Identity;
  requestedBy: Actor;
  fingerprint: string;
  grant: Grant;
  /** Why policy asks for an approval. */
  reasons: string[];
  createdAt: string;
  expiresAt: string;
  decision?: { by: Actor; at: string; reason?: string };
}

export interface Approval extends ApprovalListing {
  /** The request as the caller sent it. */
  request: JsonObject;
  /** What will run, if that differs from the request: its capability, template or environment is filled in. */
  routes?: JsonObject[];
}

export function approvalDenied({ approvalId, decision }: ApprovalListing): WritError {
  const who = decision?.by.name ?? `a token with the role ${decision?.by.role}`;
  return new WritError(
    'policy_denied',
    `Approval ${approvalId} was denied by ${who}${decision?.reason ? `: ${decision.reason}` : ''}. To ask again, send a new operationId.`,
  );
}
