import { readdirSync, readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { KubernetesApi } from '../dist/sandboxes/kubernetes/api.js';
import { runScript } from '../dist/sandboxes/kubernetes/exec.js';
import { createPod, deletePod, followPod } from '../dist/sandboxes/kubernetes/pods.js';
import { HELPER_IMAGE, IMAGE } from '../test/support/docker-engine.js';
import { keptCluster, startCluster } from '../test/support/kubernetes/cluster.js';
import { kubernetesSettings, sandboxPods } from '../test/support/kubernetes/sandboxes.js';
import { change, shell } from '../test/support/stack.js';
import { amount, byTurns, median, must, ratio, timed, timeOf } from './measure.js';

/** The node takes a pod apart for some seconds after its deletion, which must not slow the next contender. */
const TEARDOWN_MS = 3000;
/** V8 gives the agent's spare heap back after some seconds without work. */
const IDLE_AFTER_MS = 30_000;

/** Creates a pod with one container and no volume, and waits until the API reports that container's `state`. */
async function barePod(api, name, command, state) {
  const spec = {
    restartPolicy: 'Never',
    automountServiceAccountToken: false,
    containers: [{ name: 'main', image: IMAGE, command }],
  };
  await createPod(api, { metadata: { name }, spec });
  for await (const pod of followPod(api, name, AbortSignal.timeout(60_000)))
    if (pod.status.containerStatuses?.[0].state[state]) return;
  throw new Error(`The pod ${name} is not ${state}`);
}

function readProc(pid, file) {
  try {
    return readFileSync(`/proc/${pid}/${file}`, 'utf8');
  } catch {
    return '';
  }
}

const pidsIn = (podUid) => readdirSync('/proc').filter((pid) => readProc(pid, 'cgroup').includes(podUid));

/** Counts a page that several processes share once. */
const memoryMb = (pids) =>
  pids.reduce((sum, pid) => sum + Number(/^Pss:\s+(\d+)/m.exec(readProc(pid, 'smaps_rollup'))?.[1] ?? 0), 0) *
  0.001024;

export async function kubernetes({ startStack }) {
  const kept = keptCluster();
  const cluster = kept ?? (await startCluster({ images: [HELPER_IMAGE, IMAGE] }));
  try {
    const sandbox = await kubernetesSettings(cluster);
    const cold = await startStack({ sandbox: await kubernetesSettings(cluster, { warmPods: 0 }) });
    return await measure(cluster, await startStack({ sandbox }), cold, sandbox.kubernetes);
  } finally {
    if (!kept) await cluster.stop();
  }
}

async function measure(cluster, stack, coldStack, settings) {
  const api = new KubernetesApi({ kubeconfig: cluster.kubeconfig, namespace: 'default' });
  let count = 0;
  const fresh = await byTurns(
    {
      writ: () => sleep(TEARDOWN_MS).then(() => timeOf(stack, shell('true'))),
      cold: () => sleep(TEARDOWN_MS).then(() => timeOf(coldStack, shell('true'))),
      async bare() {
        await sleep(TEARDOWN_MS);
        const name = `bare-${process.pid}-${count++}`;
        const tookMs = await timed(() => barePod(api, name, ['/bin/true'], 'terminated'));
        await deletePod(api, name);
        return tookMs;
      },
    },
    { rounds: 9, warmUps: 1 },
  );

  await must(stack, change('ready', 'create'));
  const waiting = { pod: `waiting-${process.pid}`, container: 'main' };
  await barePod(api, waiting.pod, ['/bin/sleep', '3600'], 'running');
  const commands = {
    writ: () => timeOf(stack, shell('true', { environment: { id: 'ready' } })),
    exec: () => timed(() => runScript(api, waiting, 'true')),
    kubectl: () => timed(() => cluster.kubectl('exec', waiting.pod, '--', '/bin/true')),
  };
  // A worker gets faster over its first hundred commands, as V8 optimizes its code.
  const early = await byTurns(commands, { rounds: 30, warmUps: 10 });
  const ready = await byTurns(commands, { rounds: 100, warmUps: 60 });
  await sleep(IDLE_AFTER_MS);
  const [{ metadata }] = await sandboxPods(cluster, settings);
  const idleMb = memoryMb(pidsIn(metadata.uid));
  await Promise.all([must(stack, change('ready', 'destroy')), deletePod(api, waiting.pod)]);

  const row = (name, times, theirs, target) =>
    ratio(`On Kubernetes: ${name}`, median(times.writ), median(times[theirs]), 'ms', target);
  return [
    row('a fresh sandbox in a warm pod, against a bare pod', fresh, 'bare', { atMost: 1.5 }),
    row('a fresh sandbox with no warm pod, against a bare pod', { ...fresh, writ: fresh.cold }, 'bare', {
      atMost: 1.5,
    }),
    row("a ready environment, against the API's exec", ready, 'exec', { atMost: 1 }),
    row("the same, in a worker's first 40 commands", early, 'exec'),
    row('a ready environment, against kubectl exec', ready, 'kubectl'),
    amount("On Kubernetes: an idle sandbox's processes", idleMb, 'MB', { atMost: 60 }),
  ];
}
