// The types that workflows import. Workflow code may not load the activities themselves.

export type { Description } from '../operation/describe.js';
export type { Remaining } from '../operation/remaining.js';
export type { Awaited } from '../operation/saga/advance.js';
export type { ControlActivities } from './control.js';
export type {
  EnvironmentActivities,
  HostActivities,
  HostStep,
  LocalHostActivities,
  TidyActivities,
} from './host.js';
export type { KillActivities } from './kill.js';
