/** The points at which a crash matters, in the order in which an operation reaches them. */
export const faultPoints = [
  'admit.after-record',
  'prepare.after-create',
  'execute.after-claim',
  'execute.after-arm',
  'execute.after-send',
  'execute.after-answer',
  'execute.after-record',
  'reconcile.after-lookup',
  'reconcile.after-arm',
  'reconcile.after-send',
  'reconcile.before-record',
  'persist.after-store',
  'verify.after-read',
  'settle.before-finish',
  'release.before-destroy',
  'release.after-destroy',
] as const;

export type FaultPoint = (typeof faultPoints)[number];

/** Called at each fault point. Tests pause an operation there while they break something. */
export type Fault = (point: FaultPoint, operationId: string) => Promise<void>;

export const noFaults: Fault = async () => {};
