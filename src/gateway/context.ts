import type { Duplex } from 'node:stream';
import type { Context } from 'hono';
import type { Caller } from '../stores/ledger/access/tokens.js';
import type { GatewayDependencies } from './dependencies.js';
import type { Intake } from './intake.js';

export interface RunningPurge {
  progress: string;
  ended: Promise<void>;
  error?: unknown;
}

/** What a route's handler can use: the gateway's dependencies, and the state that one gateway keeps. */
export interface Services extends GatewayDependencies {
  intake: Intake;
  /** By tenant. A purge outlasts any one call. */
  runningPurges: Map<string, RunningPurge>;
  checkReadiness(): Promise<Record<string, boolean>>;
  scrapeMetrics(): Promise<string>;
  openApiDocument(): object;
}

export type Api = {
  Variables: { caller: Caller; services: Services };
  /** Set for a CONNECT. It takes the far end. */
  Bindings: { join?(far: Duplex): void };
};
export type ApiContext = Context<Api>;
