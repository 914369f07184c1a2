import type { z } from 'zod';
import type { ActionTypeWith, DraftOf } from '../channels/actions.js';
import type { Conditions } from '../shared/expectation-schema.js';
import type { fileContent } from '../shared/fields.js';
import type { JsonObject } from '../shared/json.js';
import type { Identity } from '../shared/record.js';
import type { budgetSchema, environmentSchema } from './environment.js';

// Requests as a caller writes them, before any default is applied.

export type Payloads = { [Type in ActionTypeWith<'any' | 'request-only'>]: DraftOf<Type> } & {
  capability: { name: string; input?: JsonObject };
};
export type RequestType = keyof Payloads;

type ActionDraft<Types extends RequestType> = {
  [Type in Types]: { actionType: Type; actionPayload: Payloads[Type] };
}[Types];

/** The action of a probe, a compensation or a cancel. */
type AuxiliaryActionDraft = ActionDraft<ActionTypeWith<'any'>>;

type Expected = Record<string, string | number | boolean | null | Conditions>;

export interface CheckDraft {
  name?: string;
  probe: AuxiliaryActionDraft;
  /**
   * Searches the list at the path `in` for one item that meets `where`. `expect` sees that item as `$.body`.
   */
  find?: { in: string; where: Expected };
  /** The expected values, keyed by JSONPath into the probe's result. */
  expect: Expected;
  withinMs?: number;
  files?: Record<string, z.input<typeof fileContent>>;
  /** With `copy`, a shell probe gets a copy of the workload's home, and its programs last on PATH. Default: `fresh`. */
  home?: 'fresh' | 'copy';
}

export type EnvironmentDraft = Omit<z.input<typeof environmentSchema>, 'readiness'> & {
  readiness?: CheckDraft[];
};

export interface RequestFields {
  /** The idempotency key. Defaults to a random id. */
  operationId?: string;
  /**
   * Says that `operationId` is random, so a retry would have a different id. Writ then refuses a write that
   * matches an earlier write still in doubt. Set automatically when `operationId` is omitted.
   */
  operationIdGenerated?: boolean;
  /**
   * For a capability: return the result of an identical earlier call that is unfinished or within
   * `repeatWindow`.
   */
  deduplicate?: boolean;
  /** For a capability: the id of an operation to repeat on purpose. Each operation can be repeated once. */
  repeatOf?: string;
  /** Groups related operations, such as those of one agent session. */
  runId?: string;
  identity?: Partial<Identity>;
  environment?: EnvironmentDraft;
  resourceBudget?: z.input<typeof budgetSchema>;
  timeoutMs?: number;
  artifacts?: string[];
  preconditions?: CheckDraft[];
  expectedEvidence?: CheckDraft[];
  recovery?: {
    lookup?: Omit<CheckDraft, 'expect'> & { expect?: Expected; absent?: Expected };
    compensation?: AuxiliaryActionDraft & { expectedEvidence?: CheckDraft[] };
    cancel?: { action: AuxiliaryActionDraft; confirm: CheckDraft };
  };
  /** The signed ticket that authorizes the request. By default a ticket is requested automatically. */
  authorizationTicket?: string;
}

export interface RequestDraft<Type extends RequestType = RequestType> extends RequestFields {
  actionType: Type;
  actionPayload: Payloads[Type];
}
