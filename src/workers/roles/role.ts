import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import type { Engine } from '../../gateway/engine.js';
import type { Dependencies } from '../../operation/dependencies.js';
import type { BaseDependencies, BaseOptions } from '../base-dependencies.js';
import type { RollingUpgrade } from '../rolling-upgrade.js';
import type { Temporal } from '../temporal-connection.js';

const PAUSE_AFTER_FAILURE_MS = 1000;

/** The services and settings that a process's roles (gateway, control and host) share. */
export interface RoleContext extends BaseOptions {
  deps: BaseDependencies & Dependencies;
  temporal: Temporal;
  engine: Engine;
  log: Logger;
  /** Present with a PostgreSQL ledger, which processes of other releases may share. */
  upgrade?: RollingUpgrade;
  /** Aborts when the process shuts down. */
  shuttingDown: AbortSignal;
}

/** Repeats `work` in the background until the process shuts down. A failure is logged, and followed by a pause. */
export function repeatInBackground(
  { log, shuttingDown }: RoleContext,
  what: string,
  work: () => Promise<unknown>,
  pauseMs = 0,
): void {
  void (async () => {
    while (!shuttingDown.aborted) {
      const waitMs = await work().then(
        () => pauseMs,
        (error) => {
          if (!shuttingDown.aborted) log.warn({ err: error }, `${what} failed`);
          return Math.max(pauseMs, PAUSE_AFTER_FAILURE_MS);
        },
      );
      await sleep(waitMs);
    }
  })();
}
