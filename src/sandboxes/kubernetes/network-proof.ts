import { z } from 'zod';
import { WritError } from '../../shared/errors.js';
import { blocker, type Problem } from '../diagnosis.js';

const reachability = z.enum(['connected', 'refused', 'silent']);
export type Reachability = z.output<typeof reachability>;

/** What probe-main.cts is told. */
export interface ProbeOptions {
  canary: { addresses: string[]; port: number };
  triesNode: boolean;
  /** If set, the probe begins once the canary has connected to this port of the pod. */
  knockPort?: number;
  /** A connection with no answer for this long counts as blocked. */
  answerWithinMs: number;
  /** For this long, the probe tries again if it can connect. */
  enforcedWithinMs: number;
}

/** The refusal to run a sandbox on a cluster that would not isolate it. */
export class NotIsolated extends WritError {
  constructor(readonly obstacle: Problem) {
    super(
      'isolation_unavailable',
      `No sandbox can run, because ${obstacle.message}. To fix it: ${obstacle.remedy}`,
    );
  }
}

/** What probe-main.cts finds out inside a new pod. `node` is missing if the node was not tried. */
export const podReportSchema = z.object({
  canary: reachability,
  node: reachability.optional(),
  architecture: z.string().max(20),
  kernel: z.string().max(200),
  cpus: z.int(),
  cgroup: z.enum(['cgroup-v1', 'cgroup-v2']),
});
export type PodReport = z.output<typeof podReportSchema>;

/** Returns the problem if a pod's report shows that its network is open. */
export function openNetworkIn({ canary, node }: PodReport): Problem | undefined {
  if (canary === 'connected')
    return blocker(
      'the cluster does not enforce NetworkPolicy: a sandbox pod with a deny-all policy connected to another pod',
      'Use a network plugin that enforces NetworkPolicy, such as Calico or Cilium, and remove any cluster-wide policy that allows traffic from pods with the label writ.dev/role=sandbox',
    );
  // A refusal comes from the node itself, unless this network plugin refuses what it blocks, as the canary shows.
  if (node === 'connected' || (node === 'refused' && canary !== 'refused'))
    return blocker(
      'a sandbox pod can connect to its own node, which NetworkPolicy does not prevent, and so to the kubelet and every other service there',
      "Drop traffic from pods to their node (a rejection looks like the node's own answer) with a host firewall or the network plugin's own policy, or accept this with sandbox.kubernetes.acceptNodeAccess: true",
    );
  return undefined;
}
