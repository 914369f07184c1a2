import { callIdOf } from '../request/repeats.js';
import type { CapabilityUse, TicketRequest } from '../request/request.js';
import type { ApprovalSummary } from '../shared/approval.js';
import { fingerprintOf } from '../shared/fingerprint.js';
import { revealHidden } from '../shared/hidden-characters.js';
import { isObject, type Json, type JsonObject } from '../shared/json.js';
import { shorten } from '../shared/text.js';
import type { Grant } from '../shared/ticket.js';

const SUMMARY_LENGTH = 300;
const SHORTEST_VALUE = 24;

/** Spells out hidden characters. Cuts first, so that a value of many megabytes is not searched whole. */
const visibleWithin = (text: string, length: number): string =>
  shorten(revealHidden(shorten(text, length)), length);

/** `name=value` pairs on one line. Each value gets a share of the line, so that a long text cannot push an amount out. */
export function pairsOf(fields: Json | undefined): string {
  const entries = isObject(fields) ? Object.entries(fields) : [];
  const share = Math.max(Math.floor(SUMMARY_LENGTH / entries.length) - 16, SHORTEST_VALUE);
  const pairs = entries.slice(0, SUMMARY_LENGTH).map(([name, value]) => {
    const shownName = /^[\w.-]+$/.test(name) ? name : JSON.stringify(name);
    return `${visibleWithin(shownName, 40)}=${visibleWithin(JSON.stringify(value), share)}`;
  });
  return shorten(pairs.join(' '), SUMMARY_LENGTH - 1);
}

/** What a list of approvals shows of a request. `use` is set for a capability, and has its input's defaults. */
export const summaryOf = ({ sent, request }: TicketRequest, use?: CapabilityUse): ApprovalSummary =>
  use
    ? {
        action: `${use.step?.isUndo ? 'undo of ' : ''}${visibleWithin(use.name, 100)}`,
        input: pairsOf(use.input),
      }
    : { action: request.actionType, input: pairsOf(sent.actionPayload) };

/**
 * A hash of who asks for what, which is the same under any operationId. It leaves out the environment and the time
 * limit, so that a denied command stays denied in a new MCP session. The hash is stored.
 */
export function askedCallIdOf({ sent, identity }: TicketRequest, grant: Grant, use?: CapabilityUse): string {
  if (use && sent.compensates === undefined) return callIdOf(identity, use);
  const { actionType, actionPayload, expectedEvidence, compensates }: JsonObject = sent;
  const { subject, onBehalfOf: user } = identity;
  const { scopes } = grant;
  return fingerprintOf({ subject, user, actionType, actionPayload, expectedEvidence, compensates, scopes });
}
