/** The signals that a cancel may send to a command before the command is killed. */
export const cancelSignals = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const;
export type CancelSignal = (typeof cancelSignals)[number];

/** How long a command has to exit after such a signal. */
export const CANCEL_GRACE_MS = 3000;
