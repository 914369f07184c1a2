import { z } from 'zod';
import { port, shortName } from '../../shared/fields.js';
import type { Manifest } from '../../shared/record.js';
import { defineAction, resultType } from '../define-action.js';

const payload = z.discriminatedUnion(
  'op',
  [
    z.strictObject({ op: z.enum(['create', 'snapshot', 'pause', 'resume']) }),
    z.strictObject({ op: z.literal('fork'), as: shortName.optional() }),
    z.strictObject({ op: z.literal('destroy'), discard: z.boolean().default(false) }),
    z.strictObject({ op: z.literal('forward'), port }),
  ],
  'must be one of create, snapshot, fork, pause, resume, destroy, forward',
);

export type EnvironmentPayload = z.output<typeof payload>;

export const environmentStates = [
  'provisioning',
  'started',
  'ready',
  'stopping',
  'paused',
  'destroyed',
  'failed',
] as const;
export type EnvironmentState = (typeof environmentStates)[number];

export type EnvironmentResult = {
  environmentId: string;
  workspaceId: string;
  state: EnvironmentState;
  manifest?: Manifest;
  snapshot?: string;
};

/** Whether the action creates the sandbox of a persistent environment. */
export const isOpening = ({ op }: EnvironmentPayload): boolean => ['create', 'resume', 'fork'].includes(op);

export const environmentAction = defineAction({
  payload,
  result: resultType<EnvironmentResult>(),
  role: 'request-only',
  needs: (given) => ({
    sandbox: 'write',
    usesNetwork: isOpening(given),
    scopes: [`environment:${given.op}`],
    inputs: [],
  }),
  destination: () => undefined,
  policyFacts: () => ({}),
  routeKind: null,
  fill: () => ({}),
});
