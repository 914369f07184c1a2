import { z } from 'zod';
import { type EnvironmentView, environmentStates } from '../request/persistent-environment.js';
import { type ApprovalListing, approvalStates, type Linked } from '../shared/approval.js';
import { errorCodes } from '../shared/errors.js';
import {
  effectBases,
  type LostWrite,
  type Observation,
  type StepReport,
  statuses,
  streamNames,
} from '../shared/observation.js';
import type { CapabilityListing, FoundOperation, OperationPage, OutputPage } from '../shared/record.js';
import { risks } from '../shared/ticket.js';

/**
 * The compiler checks that `shape` has exactly the keys of `Type`. The schema accepts extra fields, since a later
 * release may add some.
 */
const shapeOf = <Type>(shape: Record<keyof Type, z.ZodType>): z.ZodType => z.looseObject(shape);

const text = z.string();
const count = z.int();
const object = z.looseObject({});
const time = z.iso.datetime();
const code = z.enum(errorCodes);

const check = shapeOf<Observation['evidence'][number]>({
  name: text,
  passed: z.boolean(),
  expected: object,
  actual: object,
  unavailable: text.optional(),
  output: text.optional(),
  masked: z.literal(true).optional(),
});

const effect = z.enum(['none', 'applied', 'partial', 'unknown']);
const failure = z.looseObject({ code, message: text, approvalId: text.optional() });

const run = {
  operationId: text.optional(),
  status: z.enum([...statuses, 'skipped']),
  effect,
  effectBasis: z.enum(effectBases),
  summary: text,
  error: failure.optional(),
};

const observation = shapeOf<Observation>({
  operationId: text,
  runId: text,
  status: z.enum(statuses),
  effect,
  effectBasis: z.enum(effectBases),
  summary: text,
  duplicate: z.literal(true).optional(),
  undoneBy: text.optional(),
  phase: text.optional(),
  progress: text.optional(),
  consoleUrl: text.optional(),
  error: failure.optional(),
  route: text.optional(),
  steps: z
    .array(
      shapeOf<StepReport>({
        name: text,
        ...run,
        result: object.optional(),
        undo: z.looseObject(run).optional(),
      }),
    )
    .optional(),
  result: object.optional(),
  preconditions: z.array(check).optional(),
  evidence: z.array(check),
  artifacts: z.array(
    shapeOf<Observation['artifacts'][number]>({
      path: text,
      uri: text,
      sha256: text,
      bytes: count,
      mime: text,
      scan: z.enum(['clean', 'quarantined', 'unscanned']),
    }),
  ),
  skippedArtifacts: z.array(z.looseObject({ path: text, reason: text })).optional(),
  blocked: z.array(
    shapeOf<Observation['blocked'][number]>({
      host: text,
      reason: text,
      allow: text.optional(),
      detail: text.optional(),
      count,
    }),
  ),
  writesInDoubt: z
    .array(shapeOf<LostWrite>({ method: text, url: text, target: text, sentAt: time, cause: text }))
    .optional(),
  warnings: z.array(text).optional(),
  recovery: shapeOf<NonNullable<Observation['recovery']>>({
    sentAt: time.optional(),
    sends: count.optional(),
    lastLookup: object.optional(),
    nextLookupAt: time.optional(),
    whyNotResent: text.optional(),
    needsTicket: z.boolean().optional(),
    resolution: object.optional(),
  }).optional(),
  background: z.looseObject({ running: z.boolean(), processes: z.array(text) }).optional(),
  omitted: z.record(text, count).optional(),
});

const approval = shapeOf<Linked<ApprovalListing>>({
  approvalId: text,
  state: z.enum(approvalStates),
  operationId: text,
  actionType: text,
  summary: z.looseObject({ action: text, input: text }),
  url: text,
  mayApproveOwn: z.boolean(),
  fingerprint: text,
  identity: object,
  requestedBy: object,
  grant: object,
  reasons: z.array(text),
  createdAt: time,
  expiresAt: time,
  decision: object.optional(),
});

const environment = shapeOf<EnvironmentView>({
  environmentId: text,
  workspaceId: text,
  runId: text,
  server: object.optional(),
  state: z.enum(environmentStates),
  persistence: text,
  idleSeconds: z.number(),
  ttlSeconds: z.number(),
  createdAt: time,
  activeAt: time,
  expiresAt: time.optional(),
  endedFor: text.optional(),
  lostAt: text.optional(),
  problem: text.optional(),
  snapshot: text.optional(),
  manifest: object.optional(),
  network: object.optional(),
  background: z.array(object).optional(),
});

const operation = shapeOf<FoundOperation>({
  operationId: text,
  runId: text,
  actionType: text,
  status: z.enum(statuses),
  summary: text,
  createdAt: time,
  subject: text,
  onBehalfOf: text.optional(),
  capability: text.optional(),
  targets: z.array(text),
  undoneBy: text.optional(),
});

/** The schemas of the JSON responses, by their names in the OpenAPI document. */
export const responseSchemas = {
  Observation: observation,
  Problem: z.looseObject({ type: text, title: text, status: count, detail: text, code }),
  Ticket: z.looseObject({ ticket: text }),
  PendingApproval: z.looseObject({
    approvalId: text,
    operationId: text,
    reasons: z.array(text),
    expiresAt: time,
    url: text,
  }),
  Operations: shapeOf<OperationPage>({
    operations: z.array(operation),
    next: text.optional(),
    searchedBackTo: time.optional(),
  }),
  OutputPage: shapeOf<OutputPage>({
    chunks: z.array(z.looseObject({ stream: z.enum(streamNames), offset: count, base64: text })),
    observation,
  }),
  Upload: z.looseObject({ uri: text, sha256: text, bytes: count, mime: text }),
  Approval: approval,
  Approvals: z.looseObject({ approvals: z.array(approval) }),
  LastingEnvironment: environment,
  Environments: z.looseObject({ environments: z.array(environment) }),
  Capabilities: z.looseObject({
    capabilities: z.array(
      shapeOf<CapabilityListing>({
        name: text,
        description: text.optional(),
        risk: z.enum(risks),
        input: object,
        key: text.optional(),
        repeatWindowMs: count.optional(),
      }),
    ),
  }),
  Object: object,
};

export type ResponseName = keyof typeof responseSchemas | 'Request' | 'bytes' | 'text' | 'patch';
