import type {
  ControlActivities,
  EnvironmentActivities,
  HostActivities,
  KillActivities,
  TidyActivities,
} from '../activities/index.js';

type Name = keyof (ControlActivities &
  HostActivities &
  KillActivities &
  EnvironmentActivities &
  TidyActivities);

/** What the Temporal UI shows beside each activity's name. */
const summaries: Record<Name, string> = {
  admit: 'Check the request and its ticket',
  prepare: 'Make the sandbox',
  execute: 'Perform the action, at most once',
  reconcile: 'Find out whether the action had its effect',
  persist: 'Store the output and files',
  verify: 'Run the checks',
  settle: 'Record the outcome',
  release: 'Clean up on the host',
  locate: 'Find the host of the operation',
  describe: 'Refresh the details of this workflow',
  awaitOutcome: 'Wait for the outcome',
  resolve: 'Record what a person found',
  requestCancel: 'Record the cancel',
  stop: 'Stop the processes of the action',
  reportHostAway: 'Report that the host is silent',
  nextStep: 'Begin or check the next step',
  nextUndo: 'Begin or check the next undo',
  settleSaga: 'Record the outcome of all steps',
  tendEnvironment: 'Stop the environment if its time is up',
  adoptOrphans: 'Restart operations that have no workflow',
  tidyHost: 'Remove leftover sandboxes',
  applyRetention: 'Delete expired data',
};

/** Gives each activity its summary. `proxy` makes the activities, with that summary among their options. */
export function summarised<Activities extends object>(proxy: (summary: string) => Activities): Activities {
  return new Proxy({} as Activities, {
    get: (_, name) => proxy(summaries[name as Name])[name as keyof Activities],
  });
}
