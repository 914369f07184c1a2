import type { answers } from './answers.js';

export type BodyName =
  'Request' | 'Revocation' | 'Ruling' | 'TokenOrder' | 'Rotation' | 'Secret' | 'LoginState' | 'Decision';
export type Content = keyof typeof answers | BodyName | 'bytes' | 'text';

export interface RouteDescription {
  summary: string;
  /** By status. Default: 200, with an object. */
  answers?: Record<number, Content>;
  body?: Content;
  query?: string[];
  takesIdempotencyKey?: boolean;
}

export const queryParameters: Record<string, string> = {
  wait: 'How long to wait for news, such as 30s. At most four minutes',
  ttl: 'How long it lasts, such as 15m',
  status: 'Only those of this status',
  target: 'Only those that reach this target',
  since: 'From this time on, in ISO 8601',
  until: 'Up to this time, in ISO 8601',
  risk: 'low, medium or high',
  limit: '1 to 1000. Default: 50',
  all: 'true also takes those that have ended',
  unused: 'true takes those that are pending or approved, and whose operation has not been admitted',
  allTenants: "true takes every tenant, and needs the owner's token",
  stdout: 'The byte offset to go on from',
  stderr: 'The byte offset to go on from',
  background: 'true also waits for what it has left running',
  offset: 'The byte offset to begin at',
  template: 'Run it from this template instead',
  user: 'The user that it belongs to',
  after: 'The `next` of the page before',
  operationId: 'Only the entries of this operation',
};

const observed = { answers: { 200: 'Observation' }, query: ['wait'] } satisfies Partial<RouteDescription>;
const decided = { body: 'Decision', answers: { 200: 'Approval' } } satisfies Partial<RouteDescription>;
const user = ['user'];
const listed = ['all', 'limit'];

/** By operationId. A test holds this to the gateway's own routes. A tunnel's CONNECT has no place in OpenAPI. */
export const routes: Record<string, [route: string, RouteDescription]> = {
  issueTicket: [
    'POST /v1/tickets',
    {
      summary: 'Get a ticket for a request that has its operationId',
      body: 'Request',
      query: ['ttl'],
      answers: { 200: 'Ticket', 202: 'PendingApproval' },
    },
  ],
  revokeTicket: [
    'POST /v1/tickets/revoke',
    { summary: 'Revoke a ticket, and cancel its operation', body: 'Revocation' },
  ],
  submit: [
    'POST /v1/operations',
    {
      summary:
        'Send a request with its ticket. A repeat repeats nothing, and a rejection is a 4xx with an Observation',
      body: 'Request',
      query: ['wait'],
      answers: { 200: 'Observation', 202: 'Observation' },
    },
  ],
  listOperations: [
    'GET /v1/operations',
    {
      summary: 'List operations, newest first',
      query: ['status', 'target', 'since', 'limit'],
      answers: { 200: 'Operations' },
    },
  ],
  getOperation: ['GET /v1/operations/{id}', { summary: 'Read the Observation', ...observed }],
  getRecord: ['GET /v1/operations/{id}/record', { summary: 'Read the full record' }],
  getReceipt: ['GET /v1/operations/{id}/receipt', { summary: 'Get the receipt, as a DSSE envelope' }],
  getOutput: [
    'GET /v1/operations/{id}/output',
    {
      summary: 'Read live output',
      query: ['stdout', 'stderr', 'background', 'wait'],
      answers: { 200: 'OutputPage' },
    },
  ],
  cancel: [
    'POST /v1/operations/{id}/cancel',
    {
      summary: 'Stop it. 202 while it is still stopping',
      ...observed,
      answers: { 200: 'Observation', 202: 'Observation' },
    },
  ],
  reconcile: [
    'POST /v1/operations/{id}/reconcile',
    { summary: 'Look at an unknown outcome now', ...observed },
  ],
  resolve: [
    'POST /v1/operations/{id}/resolve',
    {
      summary: 'Settle an unknown outcome, or correct a reported effect, by hand',
      body: 'Ruling',
      ...observed,
    },
  ],
  getCompensation: [
    'GET /v1/operations/{id}/compensation',
    { summary: 'Get the request that undoes it', answers: { 200: 'Request' } },
  ],
  getReplay: [
    'GET /v1/operations/{id}/replay',
    { summary: 'Get the request that runs it again', query: ['template'], answers: { 200: 'Request' } },
  ],
  listEnvironments: [
    'GET /v1/environments',
    { summary: 'List lasting environments', query: listed, answers: { 200: 'Environments' } },
  ],
  getEnvironment: [
    'GET /v1/environments/{id}',
    { summary: 'Read a lasting environment', answers: { 200: 'LastingEnvironment' } },
  ],
  listTemplates: ['GET /v1/templates', { summary: 'List templates' }],
  listVolumes: ['GET /v1/volumes', { summary: 'List volumes' }],
  removeVolume: ['DELETE /v1/volumes/{name}', { summary: 'Remove a volume' }],
  listCapabilities: [
    'GET /v1/capabilities',
    { summary: "List the operator's capabilities", answers: { 200: 'Capabilities' } },
  ],
  upload: ['POST /v1/artifacts', { summary: 'Store bytes', body: 'bytes', answers: { 201: 'Upload' } }],
  download: [
    'GET /v1/artifacts/{tenant}/{id}',
    { summary: "Fetch an artifact's bytes", query: ['offset'], answers: { 200: 'bytes' } },
  ],
  listSecrets: ['GET /v1/secrets', { summary: 'List secrets, without their values' }],
  setSecret: ['PUT /v1/secrets/{name}', { summary: 'Store a secret', body: 'Secret', query: user }],
  removeSecret: ['DELETE /v1/secrets/{name}', { summary: 'Remove a secret', query: user }],
  listProfiles: ['GET /v1/profiles', { summary: 'List browser profiles, without their content' }],
  importProfile: [
    'PUT /v1/profiles/{name}',
    { summary: 'Store a profile', body: 'LoginState', query: ['user', 'ttl'] },
  ],
  revokeProfile: ['POST /v1/profiles/{name}/revoke', { summary: 'Revoke a profile', query: user }],
  removeProfile: ['DELETE /v1/profiles/{name}', { summary: 'Remove a profile', query: user }],
  createToken: [
    'POST /v1/tokens',
    {
      summary: 'Create an API token',
      body: 'TokenOrder',
      takesIdempotencyKey: true,
      answers: { 201: 'Object' },
    },
  ],
  listTokens: ['GET /v1/tokens', { summary: 'List tokens, without their values' }],
  revokeToken: ['DELETE /v1/tokens/{id}', { summary: 'Revoke a token' }],
  listApprovals: [
    'GET /v1/approvals',
    { summary: 'List approvals', query: [...listed, 'unused'], answers: { 200: 'Approvals' } },
  ],
  getApproval: [
    'GET /v1/approvals/{id}',
    { summary: 'Read an approval, with its request', query: ['wait'], answers: { 200: 'Approval' } },
  ],
  approve: ['POST /v1/approvals/{id}/approve', { summary: 'Let that one request run', ...decided }],
  deny: ['POST /v1/approvals/{id}/deny', { summary: 'Refuse it, or take an approval back', ...decided }],
  readAudit: ['GET /v1/audit', { summary: 'Read a page of the audit log', query: ['after', 'operationId'] }],
  getAuditHead: ['GET /v1/audit/head', { summary: "Read the audit log's end" }],
  checkpoint: ['POST /v1/audit/checkpoint', { summary: "Sign the audit log's end" }],
  getKeys: ['GET /v1/keys', { summary: 'Read the public keys' }],
  rotateKey: [
    'POST /v1/keys/rotate',
    { summary: 'Rotate a signing key', body: 'Rotation', takesIdempotencyKey: true },
  ],
  listHosts: ['GET /v1/hosts', { summary: 'List hosts' }],
  drainHost: ['POST /v1/hosts/{id}/drain', { summary: 'Give a host no new work' }],
  resumeHost: ['POST /v1/hosts/{id}/resume', { summary: 'Give a host work again' }],
  forgetHost: ['POST /v1/hosts/{id}/forget', { summary: 'Confirm that a silent host is off' }],
  exportPart: ['GET /v1/export/{part}', { summary: "Read a page of the tenant's export", query: ['after'] }],
  beginPurge: [
    'POST /v1/purge',
    { summary: 'Begin to delete all of the tenant', answers: { 202: 'Object' } },
  ],
  getPurge: [
    'GET /v1/purge',
    {
      summary: 'Follow the purge, and get its signed list',
      query: ['wait'],
      answers: { 200: 'Object', 202: 'Object' },
    },
  ],
  sweep: ['POST /v1/sweep', { summary: 'Run the sweep now' }],
  getReport: [
    'GET /v1/report',
    { summary: 'Get the figures of `writ report`', query: ['since', 'until', 'risk', 'allTenants'] },
  ],
  whoami: ['GET /v1/whoami', { summary: "Read the token's tenant and role" }],
  getMetrics: [
    'GET /metrics',
    {
      summary: "Prometheus metrics, for the owner's token or telemetry.metricsToken",
      answers: { 200: 'text' },
    },
  ],
  isAlive: ['GET /healthz', { summary: 'Whether this process answers' }],
  isReady: [
    'GET /readyz',
    {
      summary: 'Whether the ledger, the artifact store, Temporal and a host work',
      answers: { 200: 'Object', 503: 'Object' },
    },
  ],
  getOpenApi: ['GET /openapi.json', { summary: 'This document' }],
};
