import { gatewayUrlOf, type Plan } from './plan.js';

const ANSWER_WITHIN_MS = 15_000;
/** Two, so that a machine that was suspended during one probe loses no worker. */
const SILENT_PROBES = 2;
const LISTEN_WITHIN_MS = 20 * 60_000;

/** What the worker's /healthz says. It needs only the worker's event loop. */
export async function askHealth({ config, ports }: Plan, withinMs: number): Promise<{ plan?: string }> {
  const url = `${gatewayUrlOf(config.gateway.listen, ports.gateway)}/healthz`;
  const response = await fetch(url, { signal: AbortSignal.timeout(withinMs) });
  return (await response.json()) as { plan?: string };
}

/** Tells a worker that hangs from one that is busy or still starting. */
export class Liveness {
  #pid?: number;
  #silentProbes = 0;
  #heardAt = 0;

  /** Probes the worker once. Gives the reason if it hangs. */
  async probe(pid: number, plan: Plan): Promise<string | undefined> {
    if (pid !== this.#pid) [this.#pid, this.#silentProbes, this.#heardAt] = [pid, 0, performance.now()];
    const began = performance.now();
    const error = await askHealth(plan, ANSWER_WITHIN_MS).then(
      () => undefined,
      (cause: Error) => cause,
    );
    if (!error) this.#heardAt = performance.now();
    // The kernel accepts connections for a worker that hangs, and refuses them for one that is starting.
    const isSilent = error && performance.now() - began > ANSWER_WITHIN_MS / 2;
    this.#silentProbes = isSilent ? this.#silentProbes + 1 : 0;
    if (this.#silentProbes >= SILENT_PROBES) return 'it does not answer /healthz';
    return performance.now() - this.#heardAt > LISTEN_WITHIN_MS ? 'it does not listen' : undefined;
  }
}
