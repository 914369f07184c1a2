import { join } from 'node:path';
import type { Config } from '../config/config.js';
import type { Home } from '../config/home.js';
import { sha256 } from '../shared/fingerprint.js';
import { readState, writeState } from '../stores/private-file.js';
import type { ProcessName } from './processes.js';

export const LOOPBACK = '127.0.0.1';

/** What `writ up` last applied. Restarts use this, so a half-edited writ.yaml cannot break them. */
export interface Plan {
  config: Config;
  /** With an outside Temporal, only the gateway's. The relay serves the UI on `ui`, from Temporal's `uiServer`. */
  ports: { gateway: number; temporal?: number; ui?: number; uiServer?: number };
  temporalProgram?: string;
  /** Why the embedded Temporal has no network namespace of its own. Undefined where it has. */
  temporalExposure?: string;
  /** Changes with each build of Writ, so that `writ up` also applies an upgrade. */
  build: string;
}

const planFile = (home: Home): string => join(home.run, 'plan.json');

export const readPlan = (home: Home): Plan | undefined => readState<Plan>(planFile(home));
export const writePlan = (home: Home, plan: Plan): void => writeState(planFile(home), plan);
export const signatureOf = (value: unknown): string => sha256(JSON.stringify(value));

export function neededBy({ temporalProgram, temporalExposure, ports }: Plan): ProcessName[] {
  if (!temporalProgram) return ['keeper', 'worker'];
  return temporalExposure && !ports.ui
    ? ['keeper', 'temporal', 'worker']
    : ['keeper', 'temporal', 'relay', 'worker'];
}

export const temporalAddressOf = ({ config, ports }: Plan): string =>
  config.temporal.address ?? `${LOOPBACK}:${ports.temporal}`;

/** Where this machine's own commands find a gateway that listens there. */
export function gatewayUrlOf(listen: string | undefined, port: number): string {
  const host = !listen || ['0.0.0.0', '::'].includes(listen) ? LOOPBACK : listen;
  return `http://${host.includes(':') ? `[${host}]` : host}:${port}`;
}
