import { type Logger, pino } from 'pino';

/** The log of a long-running process: JSON lines on stdout. An uncaught error is logged, and ends the process. */
export function openLog(): Logger {
  // A line that cannot be written is dropped. pino's own stream would retry that line for ever on a full disk.
  const log = pino(process.stdout.on('error', () => {}));
  process.on('uncaughtException', (error) => {
    log.fatal(error);
    process.exit(1);
  });
  // Node's own listener prints plain text among the JSON lines.
  process.removeAllListeners('warning').on('warning', (warning) => log.warn(warning));
  return log;
}
