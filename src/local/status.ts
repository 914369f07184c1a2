import { join } from 'node:path';
import { gatewayUrlOf } from '../config/gateway-url.js';
import { type Home, installationOf } from '../config/home.js';
import { CONTROL_QUEUE, DEFAULT_NAMESPACE } from '../shared/temporal-names.js';
import { readState, writeState } from '../stores/private-file.js';
import { LOOPBACK, readPlan, temporalAddressOf } from './plan.js';
import { type ProcessName, runningPid } from './processes.js';

export interface StackStatus {
  url: string;
  token: string;
  temporal: {
    address: string;
    namespace: string;
    taskQueue: string;
    ui?: string;
    /** Why other users of the machine can reach the embedded server. Undefined if they cannot. */
    exposure?: string;
  };
  /** Null for a process that is not running just now. */
  pids: Record<ProcessName, number | null>;
  home: string;
}

/** The local stack's addresses and processes, or undefined if none of its processes runs. */
export function stackStatus(home: Home): StackStatus | undefined {
  const pidOf = (name: ProcessName): number | null => runningPid(home, name) ?? null;
  const pids = {
    worker: pidOf('worker'),
    temporal: pidOf('temporal'),
    relay: pidOf('relay'),
    keeper: pidOf('keeper'),
  };
  const plan = readPlan(home);
  if (!plan || !Object.values(pids).some(Boolean)) return undefined;
  const { ports, config } = plan;
  return {
    url: gatewayUrlOf(config.gateway.listen, ports.gateway),
    token: installationOf(home).ownerToken,
    temporal: {
      address: temporalAddressOf(plan),
      namespace: config.temporal.namespace ?? DEFAULT_NAMESPACE,
      taskQueue: CONTROL_QUEUE,
      ui: ports.ui ? `http://${LOOPBACK}:${ports.ui}` : undefined,
      exposure: plan.temporalExposure,
    },
    pids,
    home: home.root,
  };
}

const gatewayUrlFile = (home: Home): string => join(home.run, 'gateway.json');

export const recordGatewayUrl = (home: Home, url: string): void => writeState(gatewayUrlFile(home), { url });

/** The URL and token of the last `writ gateway` that ran in this home, even if it is not running now. */
export function standaloneGateway(home: Home): Pick<StackStatus, 'url' | 'token'> | undefined {
  const url = readState<{ url: string }>(gatewayUrlFile(home))?.url;
  return url ? { url, token: installationOf(home).ownerToken } : undefined;
}

export const exposureWarning = (reason: string): string =>
  `other users of this machine can read, cancel and resolve work through Temporal's ports, since ${reason}`;
