import { clusterObstacle, keptCluster, startCluster } from './cluster.js';

/** Starts the one cluster that all the conformance files share. */
export default async function setup(project) {
  const kept = keptCluster();
  const own = kept || clusterObstacle() ? undefined : await startCluster();
  project.provide('clusterFolder', (kept ?? own)?.folder ?? null);
  return () => own?.stop();
}
