import type { Home } from '../config/home.js';
import { LOOPBACK, type StackPlan } from './plan.js';
import { isFree, isListening } from './ports.js';
import { runningPid } from './processes.js';
import { listensIn } from './tcp-table.js';

const SQLITE_PRAGMAS = [
  'journal_mode=WAL',
  'synchronous=FULL',
  // Overwrite deleted rows, so that purged data cannot be read from the file.
  'secure_delete=ON',
];

const DYNAMIC_CONFIG = [
  // Let a purge delete histories without waiting for Temporal's background tasks.
  'history.transferProcessorEnsureCloseBeforeDelete=false',
  'history.visibilityProcessorEnsureCloseBeforeDelete=false',
  // Dispatch activities sooner. With the default settings, the server adds about 100 ms to every activity.
  'history.transferProcessorMaxPollRPS=2000',
  'system.enableActivityEagerExecution=true',
  // Temporal's HTTP API cannot be turned off, so allow only a Host header that no browser can send. That
  // keeps web pages from calling the API.
  'frontend.httpAllowedHosts=["no host"]',
];

/** Ports that browsers refuse to connect to: "bad ports" in the Fetch standard. */
export const BROWSER_BLOCKED_PORTS = [
  10080, 6566, 6665, 6666, 6667, 6668, 6669, 6697, 4045, 3659, 1719, 1720,
];

/**
 * A port for Temporal's UI server when it has no network namespace. Browsers refuse the port, so web pages
 * cannot reach the server directly; the owner goes through the relay.
 */
export async function freeBlockedPort(): Promise<number | undefined> {
  for (const port of BROWSER_BLOCKED_PORTS) if (await isFree(port)) return port;
  return undefined;
}

export function temporalCommand(home: Home, { temporalProgram, ports }: StackPlan): string[] {
  if (!temporalProgram) throw new Error('The plan has no embedded Temporal');
  return [
    [temporalProgram, 'server', 'start-dev', '--ip', LOOPBACK, '--ui-ip', LOOPBACK, '--log-level', 'warn'],
    ['--port', String(ports.temporal)],
    ports.uiServer ? ['--ui-port', String(ports.uiServer)] : ['--headless'],
    ['--db-filename', home.temporalDatabase],
    SQLITE_PRAGMAS.flatMap((pragma) => ['--sqlite-pragma', pragma]),
    DYNAMIC_CONFIG.flatMap((setting) => ['--dynamic-config-value', setting]),
  ].flat();
}

/**
 * The pid of the stack's Temporal server, or undefined until it listens on the port inside its network
 * namespace.
 */
export function listeningPid(home: Home, port: number): number | undefined {
  const pid = runningPid(home, 'temporal');
  return pid && listensIn(pid, LOOPBACK, port) ? pid : undefined;
}

/**
 * Whether the embedded Temporal server listens. Always true for an external Temporal, which the worker checks
 * itself.
 */
export async function temporalListens(home: Home, { ports, temporalExposure }: StackPlan): Promise<boolean> {
  if (!ports.temporal) return true;
  return temporalExposure ? isListening(ports.temporal) : Boolean(listeningPid(home, ports.temporal));
}
