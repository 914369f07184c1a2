import { z } from 'zod';
import { parsedBy, port, shortName } from '../../shared/fields.js';
import { limits } from '../../shared/limits.js';
import { parseRule } from '../../shared/network/rule.js';
import type { Manifest } from '../../shared/record.js';
import { defineAction, resultType } from '../define-action.js';

/** Validates a rule, and keeps it as text for the environment to store. */
const networkRule = parsedBy((text) => {
  parseRule(text);
  return text;
});

/** With `persistence: memory`: saves or restores the files without the processes. */
const filesOnly = z.boolean().optional();

const payload = z.discriminatedUnion(
  'op',
  [
    z.strictObject({ op: z.enum(['create', 'diff']) }),
    z.strictObject({ op: z.enum(['snapshot', 'pause', 'resume']), filesOnly }),
    z.strictObject({ op: z.literal('fork'), as: shortName.optional(), filesOnly }),
    // With `discard`, nothing is saved first.
    z.strictObject({ op: z.literal('destroy'), discard: z.boolean().default(false) }),
    z.strictObject({ op: z.literal('forward'), port }),
    z.strictObject({ op: z.literal('allow'), rules: z.array(networkRule).min(1).max(limits.networkRules) }),
  ],
  'must be one of create, snapshot, fork, pause, resume, destroy, forward, allow, diff',
);

export type EnvironmentPayload = z.output<typeof payload>;

export const environmentStates = [
  'provisioning',
  // The sandbox exists, but its `start` command and readiness checks have not yet succeeded.
  'started',
  'ready',
  'stopping',
  'paused',
  'destroyed',
  'failed',
] as const;
export type EnvironmentState = (typeof environmentStates)[number];

/** A background process that was restored from memory: the operation that has it now, and the one that started it. */
export type CarriedProcess = { operationId: string; startedBy: string };

export type EnvironmentResult = {
  environmentId: string;
  workspaceId: string;
  state: EnvironmentState;
  manifest?: Manifest;
  snapshot?: string;
  /** Set if the environment's processes were restored from memory. Lists its background processes. */
  carried?: CarriedProcess[];
  /** For `allow`: the ticket to revoke in order to withdraw the rules. */
  ticketId?: string;
  /** For `diff`: the URI of the changes, which the API gives as a list and as a patch. */
  changes?: string;
};

export const isFilesOnly = (given: object): boolean => 'filesOnly' in given && given.filesOnly === true;

/** Whether the action gives a persistent environment a new sandbox. */
export const createsSandbox = ({ op }: EnvironmentPayload): boolean =>
  ['create', 'resume', 'fork'].includes(op);

/**
 * Manages a persistent environment: creates, saves, forks, stops or resumes it, forwards a port, widens its network,
 * or reads its changes.
 */
export const environmentAction = defineAction({
  payload,
  result: resultType<EnvironmentResult>(),
  role: 'request-only',
  needs: (given) => ({
    sandbox: given.op === 'diff' ? 'read' : 'write',
    usesNetwork: createsSandbox(given),
    scopes: [`environment:${given.op}`],
    // The payload names no artifacts.
    inputs: [],
  }),
  destination: () => undefined,
  policyFacts: () => ({}),
  routeKind: null,
  fill: () => ({}),
});
