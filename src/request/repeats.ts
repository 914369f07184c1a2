import { needsOfAction } from '../channels/actions.js';
import { duration } from '../shared/fields.js';
import { fingerprintOf } from '../shared/fingerprint.js';
import { INTERNET, type Targets } from '../shared/network/targets.js';
import type { Identity } from '../shared/record.js';
import type { Capabilities } from './capabilities.js';
import { needsOf } from './needs.js';
import { fillText } from './placeholders.js';
import type { CapabilityCall, CapabilityUse, ExecutionRequest } from './request.js';

export interface RepeatSettings {
  capabilities: Capabilities;
  targets: Targets;
  /** For a capability that sets no `repeatWindow`. */
  repeatWindowMs: number;
}

interface RepeatRules {
  /** The template of the capability's business key, such as "{{input.orderId}}". */
  key?: string;
  /** How long an identical call counts as a repeat. Absent if nothing changes outside the sandbox. */
  windowMs?: number;
}

/** What identifies a capability call's effect, to recognise repeats. Each id is a hash. */
export interface EffectIdentity {
  identity: Identity;
  capability: string;
  /** The hash of the capability's name and its business key. */
  keyId?: string;
  /** The hash of the input, with defaults applied. */
  inputId: string;
  /** The hash of the subject, the user, the capability and the input. */
  callId: string;
  /** An identical call within this time counts as the same operation. Set by `deduplicate` or `repeatOf`. */
  windowMs?: number;
  /** The operationId of an earlier call that the caller wants to repeat on purpose. */
  repeatOf?: string;
  /** Whether the operationId is random, and not chosen by the caller. */
  isIdGenerated: boolean;
}

/**
 * How to recognise repeated calls of a capability. Undefined if its calls are never deduplicated: it only
 * reads, or it changes only its sandbox and has no `key`.
 */
export function repeatRulesOf(
  { key, repeatWindow }: Capabilities[string],
  routes: ExecutionRequest[],
  { targets, repeatWindowMs }: RepeatSettings,
): RepeatRules | undefined {
  const scopes = new Set(routes.flatMap((route) => needsOf(route, targets).grant.scopes));
  const writesOutside =
    routes.some(({ actionType }) => actionType === 'person') ||
    [...Object.keys(targets), INTERNET].some((name) => scopes.has(`${name}:write`));
  if (writesOutside) return { key, windowMs: duration.optional().parse(repeatWindow) ?? repeatWindowMs };
  const writesInside = routes.some((route) => needsOfAction(route).sandbox === 'write');
  return key && writesInside ? { key } : undefined;
}

/** Hashes who called which capability with what input. The hash is stored, so a change needs a migration. */
export const callIdOf = ({ subject, onBehalfOf: user }: Identity, { name, input }: CapabilityUse): string =>
  fingerprintOf({ subject, user, name, input });

/**
 * The hashes by which admission recognises a repeat of this call under another operationId. Undefined if only
 * the operationId identifies the request. `routes` are the request's parsed routes.
 */
export function effectIdentityOf(
  request: ExecutionRequest | CapabilityCall,
  routes: ExecutionRequest[],
  identity: Identity,
  settings: RepeatSettings,
): EffectIdentity | undefined {
  const use = routes[0]?.capability;
  const capability = use && settings.capabilities[use.name];
  if (request.actionType !== 'capability' || !use || !capability) return undefined;
  const rules = repeatRulesOf(capability, routes, settings);
  if (!rules) return undefined;
  const { name, input } = use;
  const { operationId, operationIdGenerated = false, deduplicate, repeatOf } = request;
  return {
    identity,
    capability: name,
    keyId: rules.key && fingerprintOf({ name, key: fillText(rules.key, { operationId, input }) }),
    inputId: fingerprintOf({ input }),
    callId: callIdOf(identity, use),
    windowMs: deduplicate || repeatOf ? rules.windowMs : undefined,
    repeatOf,
    isIdGenerated: operationIdGenerated,
  };
}
