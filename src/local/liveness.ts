import { get, type IncomingMessage } from 'node:http';
import { json } from 'node:stream/consumers';
import { gatewayUrlOf, type Plan } from './plan.js';

const PROBE_TIMEOUT_MS = 15_000;
/** More than one, so that suspending the machine during a probe does not get the worker killed. */
const MAX_UNANSWERED_PROBES = 2;
const STARTUP_TIMEOUT_MS = 20 * 60_000;

/** Fetches the worker's /healthz, which answers as long as the worker's event loop runs. */
export async function fetchHealth({ config, ports }: Plan, timeoutMs: number): Promise<{ plan?: string }> {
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
  #unansweredProbes = 0;
  #answeredAt = 0;

  /** Probes the worker once. Returns a reason to restart it, or undefined if there is none. */
  async probe(pid: number, plan: Plan): Promise<string | undefined> {
    if (pid !== this.#pid)
      [this.#pid, this.#unansweredProbes, this.#answeredAt] = [pid, 0, performance.now()];
    const began = performance.now();
    const error = await fetchHealth(plan, PROBE_TIMEOUT_MS).then(
      () => undefined,
      (cause: Error) => cause,
    );
    if (!error) this.#answeredAt = performance.now();
    // A hung worker's port accepts the connection and then times out. A starting worker's port refuses it at
    // once.
    const isUnanswered = error && performance.now() - began > PROBE_TIMEOUT_MS / 2;
    this.#unansweredProbes = isUnanswered ? this.#unansweredProbes + 1 : 0;
    if (this.#unansweredProbes >= MAX_UNANSWERED_PROBES) return 'it does not answer /healthz';
    return performance.now() - this.#answeredAt > STARTUP_TIMEOUT_MS ? 'it does not listen' : undefined;
  }
}
