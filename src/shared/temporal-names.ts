export const EXECUTION_WORKFLOW = 'execution';
export const CANCEL_SIGNAL = 'cancel';
export const CONTROL_QUEUE = 'writ';

/** Steps that touch a sandbox go to the host that holds it. */
export const hostQueue = (host: string): string => `writ-host-${host}`;

/** Kills have their own queue, so that they never wait for a free slot. */
export const killQueue = (host: string): string => `writ-kill-${host}`;

/** What the gateway passes in place of a request, to keep request data out of the history. */
export interface SubmissionReference {
  submissionId: string;
}
