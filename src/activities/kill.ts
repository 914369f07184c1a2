import type { Dependencies } from '../operation/dependencies.js';
import { stop } from '../operation/steps/stop.js';
import { withHeartbeat } from './heartbeat.js';

/**
 * The activity that kills a cancelled operation's processes. It has a separate task queue, so that a kill
 * never waits behind running steps.
 */
export interface KillActivities {
  stop(key: string): Promise<void>;
}

export function createKillActivities(deps: Dependencies): KillActivities {
  return { stop: (key) => withHeartbeat(() => stop(deps, key)) };
}
