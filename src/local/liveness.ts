import { get, type IncomingMessage } from 'node:http';
import { json } from 'node:stream/consumers';
import { gatewayUrlOf } from '../config/gateway-url.js';
import type { StackPlan } from './plan.js';

const CHECK_TIMEOUT_MS = 15_000;
/** More than one, so that suspending the machine during a health check does not get the worker killed. */
const MAX_UNANSWERED_CHECKS = 2;
const STARTUP_TIMEOUT_MS = 20 * 60_000;

/**
 * Fetches the worker's /healthz, which answers as long as the worker's event loop runs. The response's `plan`
 * is the hash of the `StackPlan` that the worker was started with.
 */
export async function fetchHealth(
  { config, ports }: StackPlan,
  timeoutMs: number,
): Promise<{ plan?: string }> {
  const url = `${gatewayUrlOf(config.gateway.listen, ports.gateway)}/healthz`;
  // Not fetch: on Node 20 a process's first fetch never settles if the peer closes the connection at once.
  const response = await new Promise<IncomingMessage>((resolve, reject) =>
    get(url, { agent: false, signal: AbortSignal.timeout(timeoutMs) }, resolve).on('error', reject),
  );
  return (await json(response)) as { plan?: string };
}

/** Distinguishes a hung worker from a worker that is busy or still starting. */
export class Liveness {
  #pid?: number;
  #unansweredChecks = 0;
  #answeredAt = 0;

  /** Calls /healthz once. Returns a reason to restart the worker, or undefined if there is none. */
  async reasonToRestart(pid: number, plan: StackPlan): Promise<string | undefined> {
    if (pid !== this.#pid)
      [this.#pid, this.#unansweredChecks, this.#answeredAt] = [pid, 0, performance.now()];
    const began = performance.now();
    const error = await fetchHealth(plan, CHECK_TIMEOUT_MS).then(
      () => undefined,
      (cause: Error) => cause,
    );
    if (!error) this.#answeredAt = performance.now();
    // A hung worker's port accepts the connection and then times out. A starting worker's port refuses it at
    // once.
    const isUnanswered = error && performance.now() - began > CHECK_TIMEOUT_MS / 2;
    this.#unansweredChecks = isUnanswered ? this.#unansweredChecks + 1 : 0;
    if (this.#unansweredChecks >= MAX_UNANSWERED_CHECKS) return 'it does not answer /healthz';
    return performance.now() - this.#answeredAt > STARTUP_TIMEOUT_MS ? 'it does not listen' : undefined;
  }
}
