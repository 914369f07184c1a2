export type { CheckDraft, EnvironmentDraft, Payloads, RequestDraft, RequestType } from '../request/drafts.js';
export { type ErrorCode, WritError } from '../shared/errors.js';
export type { Effect, Observation, Status } from '../shared/observation.js';
export type { OperationRecord } from '../shared/record.js';
export type { ActionOptions, Environment, RunOptions } from './environment.js';
export type { ExecuteOptions } from './execute.js';
export type { ObservationOf } from './results.js';
export { ticketActivities } from './ticket-activities.js';
export { Writ, type WritOptions } from './writ.js';
