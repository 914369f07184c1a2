import type { Dependencies } from '../operation/dependencies.js';
import { stop } from '../operation/steps/stop.js';
import { withHeartbeat } from './heartbeat.js';

/** These have a task queue of their own, so that a kill never waits for a free activity slot. */
export interface KillActivities {
  stop(key: string): Promise<void>;
}

export function createKillActivities(deps: Dependencies): KillActivities {
  return { stop: (key) => withHeartbeat(() => stop(deps, key)) };
}
