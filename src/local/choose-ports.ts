import type { Config } from '../config/config.js';
import type { Home } from '../config/home.js';
import { WritError } from '../shared/errors.js';
import { readPlan, type StackPlan } from './plan.js';
import { freePort, isFree } from './ports.js';
import { type ProcessName, runningPid } from './processes.js';
import { BROWSER_BLOCKED_PORTS, freeBlockedPort } from './temporal-server.js';

/**
 * Chooses the stack's ports. A port that writ.yaml does not set is reused from the last start if it is still
 * free.
 */
export async function choosePorts(
  home: Home,
  config: Config,
  isTemporalExposed: boolean,
): Promise<StackPlan['ports']> {
  const previous = readPlan(home)?.ports;
  const taken: number[] = [];
  const choose = async (
    name: keyof StackPlan['ports'],
    listeners: ProcessName[],
    field: string,
    configured?: number,
  ): Promise<number> => {
    const wanted = configured ?? previous?.[name];
    const isOurs = wanted === previous?.[name] && listeners.some((listener) => runningPid(home, listener));
    const usable = wanted && !taken.includes(wanted) && (isOurs || (await isFree(wanted)));
    if (configured && !usable) {
      throw new WritError(
        'invalid_config',
        `${field}: port ${configured} is in use or not allowed. Choose another in ${home.config}.`,
      );
    }
    const port = usable ? wanted : await freePort(taken);
    taken.push(port);
    return port;
  };
  const gateway = await choose('gateway', ['worker'], 'gateway.port', config.gateway.port);
  if (config.temporal.address) return { gateway };
  const temporal = await choose('temporal', ['relay', 'temporal'], 'temporal.port', config.temporal.port);
  const ui = await choose('ui', ['relay', 'temporal'], 'temporal.uiPort', config.temporal.uiPort);
  if (!isTemporalExposed) return { gateway, temporal, ui, uiServer: ui };
  const keepsPort = runningPid(home, 'temporal') && BROWSER_BLOCKED_PORTS.includes(previous?.uiServer ?? 0);
  const uiServer = keepsPort ? previous?.uiServer : await freeBlockedPort();
  return uiServer ? { gateway, temporal, ui, uiServer } : { gateway, temporal };
}
