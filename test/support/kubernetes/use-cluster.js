import { afterAll, beforeAll } from 'vitest';
import { BARE_IMAGE, HELPER_IMAGE, IMAGE } from '../docker-engine.js';
import { useStack } from '../setups.js';
import { keptCluster, startCluster } from './cluster.js';
import { kubernetesSettings, sandboxPods } from './sandboxes.js';

/** Starts a cluster for the enclosing suite, and gives a way to reach it. */
export function useCluster() {
  const kept = keptCluster();
  let own;
  beforeAll(async () => {
    if (!kept) own = await startCluster({ images: [BARE_IMAGE, HELPER_IMAGE, IMAGE] });
  });
  afterAll(() => own?.stop());
  return () => kept ?? own;
}

/** Starts a stack whose sandboxes are pods in a new namespace. `more` is added to `sandbox.kubernetes`. */
export function useStackOn(cluster, more) {
  let settings;
  const stack = useStack(async () => {
    const sandbox = await kubernetesSettings(cluster(), more);
    settings = sandbox.kubernetes;
    return { config: { sandbox } };
  });
  return {
    stack,
    settings: () => settings,
    /** Runs kubectl in the sandboxes' namespace. */
    kubectl: (...args) => cluster().kubectl('-n', settings.namespace, ...args),
    apply: (object) =>
      cluster().apply({ ...object, metadata: { ...object.metadata, namespace: settings.namespace } }),
    pods: () => sandboxPods(cluster(), settings),
    async podOf(operationId) {
      const { sandboxId } = (await stack().client.record(operationId)).placement;
      return (await sandboxPods(cluster(), settings, sandboxId))[0];
    },
  };
}
