import { join } from 'node:path';
import { sha256 } from '../../shared/fingerprint.js';
import { readState, writeState } from '../../stores/private-file.js';
import type { Config } from '../config.js';
import type { Home } from '../home.js';

export const LOOPBACK = '127.0.0.1';
export const NAMESPACE = 'default';

/** What `writ up` last applied. Restarts use this, so a half-edited writ.yaml cannot break them. */
export interface Plan {
  config: Config;
  ports: { gateway: number; temporal: number; ui: number };
  temporalProgram: string;
  /** Changes with each build of Writ, so that `writ up` also applies an upgrade. */
  build: string;
}

const planFile = (home: Home): string => join(home.run, 'plan.json');

export const readPlan = (home: Home): Plan | undefined => readState<Plan>(planFile(home));
export const writePlan = (home: Home, plan: Plan): void => writeState(planFile(home), plan);
export const signatureOf = (value: unknown): string => sha256(JSON.stringify(value));
