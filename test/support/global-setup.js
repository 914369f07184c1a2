import { dockerObstacle, startDockerEngine } from './docker-engine.js';

export default async function setup(project) {
  const engine = dockerObstacle() ? undefined : await startDockerEngine();
  project.provide('dockerSocket', engine?.socketPath ?? null);
  return () => engine?.stop();
}
