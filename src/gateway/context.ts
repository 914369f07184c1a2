import type { Duplex } from 'node:stream';
import type { Context } from 'hono';
import type { Caller } from '../stores/ledger/access/tokens.js';
import type { GatewayDependencies } from './dependencies.js';
import type { TenantThrottle } from './tenant-throttle.js';

export interface RunningPurge {
  progress: string;
  ended: Promise<void>;
  error?: unknown;
}

/** What a route's handler can use: the gateway's dependencies, and the state that one gateway keeps. */
export interface Services extends GatewayDependencies {
  throttle: TenantThrottle;
  /** The purges in progress, by tenant. A purge goes on after the call that started it. */
  runningPurges: Map<string, RunningPurge>;
  checkReadiness(): Promise<Record<string, boolean>>;
  scrapeMetrics(): Promise<string>;
  openApiDocument(): object;
}

export type Api = {
  Variables: { caller: Caller; services: Services };
  /**
   * `pipeTo` is set only for a CONNECT request. It connects the caller's socket to `tunnel`, in both
   * directions. `sessionCaller` is set only when the console calls a route in process, and replaces the token.
   */
  Bindings: { pipeTo?(tunnel: Duplex): void; sessionCaller?: Caller };
};
export type ApiContext = Context<Api>;
