import { readFileSync } from 'node:fs';
import { createInterface } from 'node:readline';
import type { Duplex } from 'node:stream';
import { z } from 'zod';
import type { KubernetesConfig } from '../../config/kubernetes.js';
import { blocker } from '../diagnosis.js';
import { CANARY_PORT, type Canaries, type Canary, KNOCK_PORT } from './canary.js';
import {
  NotIsolated,
  openNetworkIn,
  type PodReport,
  type ProbeOptions,
  podReportSchema,
} from './network-proof.js';

/** Many network plugins apply a policy a moment after the pod has started. */
export const FULL_PROOF = { knockPort: KNOCK_PORT, answerWithinMs: 400, enforcedWithinMs: 5000 };
/** For a pod that has passed the full proof: finds a network that has been opened since. */
export const RECHECK = { answerWithinMs: 100, enforcedWithinMs: 0 };

const addressesSchema = z
  .array(z.union([z.ipv4(), z.ipv6()]))
  .min(1)
  .max(2);

export function probeCommand(
  { acceptNodeAccess }: KubernetesConfig,
  { addresses }: Canary,
  depth: typeof FULL_PROOF | typeof RECHECK,
): string[] {
  const options: ProbeOptions = {
    ...depth,
    canary: { addresses, port: CANARY_PORT },
    triesNode: !acceptNodeAccess,
  };
  return [
    'node',
    '-e',
    readFileSync(new URL('./probe-main.cjs', import.meta.url), 'utf8'),
    JSON.stringify(options),
  ];
}

/**
 * Waits for a running probe to finish, and returns its report. Throws `NotIsolated` if the pod's network is open.
 * Returns undefined if the probe proves nothing, because the canary was not there to be reached.
 */
export async function followProbe(
  probe: Duplex,
  canaries: Canaries,
  canary: Canary,
  signal: AbortSignal,
): Promise<PodReport | undefined> {
  try {
    for await (const line of createInterface(probe)) {
      const printed: unknown = JSON.parse(line);
      if (!Array.isArray(printed)) return await judge(podReportSchema.parse(printed), canaries, canary);
      const knock = await canaries.knock(canary, addressesSchema.parse(printed), signal);
      if (knock === 'connected') continue;
      if (!(await canaries.answers(canary)) || knock === 'no canary') return undefined;
      throw new NotIsolated(
        blocker(
          "Writ's canary pod cannot connect to a new sandbox pod, so nothing shows that the network plugin has set the pod up",
          `Check the network plugin, and let pods with the label writ.dev/role=canary reach TCP port ${KNOCK_PORT} of sandbox pods in any cluster-wide policy`,
        ),
      );
    }
    throw new Error('the network probe ended without a report');
  } finally {
    probe.destroy();
  }
}

/** A canary is never restarted, so one that answers after a pod's probe was also there during that probe. */
async function judge(report: PodReport, canaries: Canaries, canary: Canary): Promise<PodReport | undefined> {
  const opening = openNetworkIn(report);
  if (opening) throw new NotIsolated(opening);
  return (await canaries.answers(canary)) ? report : undefined;
}
