import { CONTROL_QUEUE } from '../../shared/temporal-names.js';
import { type Home, installationOf } from '../home.js';
import { LOOPBACK, NAMESPACE, readPlan } from './plan.js';
import { runningPid } from './processes.js';

export interface StackStatus {
  url: string;
  token: string;
  temporal: { address: string; namespace: string; taskQueue: string; ui: string };
  /** Null for a process that is not running just now. */
  pids: Record<'worker' | 'temporal' | 'keeper', number | null>;
  home: string;
}

/** Undefined when no part of the stack runs. */
export function stackStatus(home: Home): StackStatus | undefined {
  const pidOf = (name: keyof StackStatus['pids']): number | null => runningPid(home, name) ?? null;
  const pids = { worker: pidOf('worker'), temporal: pidOf('temporal'), keeper: pidOf('keeper') };
  const ports = readPlan(home)?.ports;
  if (!ports || !Object.values(pids).some(Boolean)) return undefined;
  return {
    url: `http://${LOOPBACK}:${ports.gateway}`,
    token: installationOf(home).ownerToken,
    temporal: {
      address: `${LOOPBACK}:${ports.temporal}`,
      namespace: NAMESPACE,
      taskQueue: CONTROL_QUEUE,
      ui: `http://${LOOPBACK}:${ports.ui}`,
    },
    pids,
    home: home.root,
  };
}
