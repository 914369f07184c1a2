import { join } from 'node:path';
import type { Config } from '../config/config.js';
import type { Home } from '../config/home.js';
import { sha256 } from '../shared/fingerprint.js';
import { readState, writeState } from '../stores/private-file.js';
import type { ProcessName } from './processes.js';

export const LOOPBACK = '127.0.0.1';

/**
 * The settings that the local stack runs with: writ.yaml as `writ up` last read it, plus the ports and
 * programs that it chose. Restarts use this saved copy, so a half-edited writ.yaml cannot break them.
 */
export interface StackPlan {
  config: Config;
  /**
   * With an external Temporal, only `gateway` is set. Browsers connect to `ui`, where the relay process
   * listens and forwards to Temporal's own UI server on `uiServer`.
   */
  ports: { gateway: number; temporal?: number; ui?: number; uiServer?: number };
  temporalProgram?: string;
  /** Why the embedded Temporal runs without its own network namespace. Undefined if it has one. */
  temporalExposure?: string;
  /** Changes with each build of Writ, so that `writ up` also applies an upgrade. */
  build: string;
}

const planFile = (home: Home): string => join(home.run, 'plan.json');

export const readPlan = (home: Home): StackPlan | undefined => readState<StackPlan>(planFile(home));
export const writePlan = (home: Home, plan: StackPlan): void => writeState(planFile(home), plan);
/** A hash of a process's settings, used to tell whether the process must be restarted to apply new ones. */
export const signatureOf = (value: unknown): string => sha256(JSON.stringify(value));

/** The processes that the plan needs, in the order in which they come up. */
export function processesNeededBy({ temporalProgram, temporalExposure, ports }: StackPlan): ProcessName[] {
  if (!temporalProgram) return ['keeper', 'worker'];
  return temporalExposure && !ports.ui
    ? ['keeper', 'temporal', 'worker']
    : ['keeper', 'temporal', 'relay', 'worker'];
}

export const temporalAddressOf = ({ config, ports }: StackPlan): string =>
  config.temporal.address ?? `${LOOPBACK}:${ports.temporal}`;
