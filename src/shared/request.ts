import { z } from 'zod';
import { actionSchema, actionTypes } from './actions/index.js';
import { checkSchema } from './check.js';
import { budgetSchema, environmentSchema } from './environment.js';
import { identifier, sandboxPath, tenantName, WORKSPACE } from './fields.js';
import { limits } from './limits.js';
import { validate } from './validate.js';

const checks = z.array(checkSchema).max(limits.checks).default([]);

const artifactGlob = sandboxPath
  .transform((glob) => glob.replace(new RegExp(`^(!?)${WORKSPACE}(/|$)`), '$1').replace(/^$/, '.'))
  .refine((glob) => !/^!?(\/|$)|(^!?|\/)\.\.(\/|$)/.test(glob), 'must stay inside the workspace');

const requestSchema = actionSchema(actionTypes, {
  operationId: identifier,
  runId: identifier.optional(),
  identity: z
    .strictObject({
      tenant: tenantName.optional(),
      subject: identifier.optional(),
      onBehalfOf: identifier.optional(),
    })
    .default({}),
  environment: environmentSchema.prefault({}),
  resourceBudget: budgetSchema.prefault({}),
  timeoutMs: z.int().min(1).max(limits.timeoutMs).default(600_000),
  artifacts: z.array(artifactGlob).max(limits.artifactGlobs).default([]),
  preconditions: checks,
  expectedEvidence: checks,
  recovery: z
    .strictObject({
      lookup: z.json().optional(),
      compensation: z.json().optional(),
      cancel: z.json().optional(),
    })
    .default({}),
  // Judged at admission, so that a bad ticket is a rejection and not a malformed request.
  authorizationTicket: z.unknown().optional(),
}).refine((request) => request.actionType !== 'verify' || request.expectedEvidence.length > 0, {
  path: ['expectedEvidence'],
  message: 'needs at least one check when there is no action',
});

/** A request with its defaults applied. Fingerprints are taken of the request as sent. */
export type ExecutionRequest = z.output<typeof requestSchema>;

export function parseRequest(sent: unknown): ExecutionRequest {
  return validate(requestSchema, sent, 'invalid_request', 'The request');
}
