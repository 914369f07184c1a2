import { afterAll, beforeAll, describe, inject, test } from 'vitest';
import { dockerAt, dockerObstacle, dockerSettings } from './docker-engine.js';
import { skipGapsOf } from './image-gaps.js';
import { muslObstacle } from './images/musl.js';
import { ensureImage, MUSL_IMAGE, NO_SHELL_IMAGE } from './images/variants.js';
import { Cluster, clusterObstacle } from './kubernetes/cluster.js';
import { kubernetesSettings } from './kubernetes/sandboxes.js';
import { microvmSettings } from './microvm.js';
import { isRoot } from './processes.js';
import { Stack } from './stack.js';

/** What cannot run here fails in CI. Elsewhere it is skipped by name, with what would enable it. */
export function describeUnless(obstacle, name, define) {
  if (!obstacle) return describe(name, define);
  if (process.env.CI) {
    return test(name, () => {
      throw new Error(obstacle);
    });
  }
  console.warn(`Skipping "${name}": ${obstacle}`);
  test.skip(`${name} (${obstacle})`, () => {});
}

/** Only a test that asks for the sweep gets it, so that it never passes for a workflow's own clean-up or recovery. */
const baseConfig = { sweep: { every: '365d' } };

/** Starts a stack for the enclosing suite, and gives a way to reach it. */
export function useStack(options = () => ({})) {
  let stack;
  beforeAll(async () => {
    stack = await Stack.start({ ...(await options()), baseConfig });
  });
  afterAll(() => stack?.stop());
  return () => stack;
}

const bubblewrap = () => ({ provider: 'bubblewrap' });

/** Docker, with another image as the default. */
const dockerWith = (name, image, obstacle) => ({
  name,
  image,
  obstacle: dockerObstacle() ?? obstacle,
  async sandbox() {
    await ensureImage(dockerAt(inject('dockerSocket')), image);
    const settings = dockerSettings(inject('dockerSocket'));
    return { ...settings, docker: { ...settings.docker, image } };
  },
});

const setups = [
  { name: 'bubblewrap', sandbox: bubblewrap },
  {
    name: 'bubblewrap as an ordinary user',
    sandbox: bubblewrap,
    asNobody: true,
    obstacle: isRoot
      ? undefined
      : 'the plain bubblewrap suite already runs as you; `sudo npm run test:long` runs this one',
  },
  { name: 'docker', sandbox: () => dockerSettings(inject('dockerSocket')), obstacle: dockerObstacle() },
  dockerWith('docker with musl', MUSL_IMAGE, muslObstacle()),
  dockerWith('docker with no shell', NO_SHELL_IMAGE),
  {
    name: 'kubernetes',
    sandbox: () => kubernetesSettings(new Cluster(inject('clusterFolder'))),
    obstacle: clusterObstacle(),
  },
  { name: 'microvm', sandbox: microvmSettings },
];

/** The `sandbox` section for a suite that runs on the default provider, unless its project names a setup. */
export const sandboxOfProject = () => setups.find(({ name }) => name === inject('setups')?.[0])?.sandbox();

/** The same suite on every provider. vitest.config.js shares them out between its projects. */
export function onEveryProvider(define, options = () => ({}), names = inject('setups')) {
  for (const name of names) {
    const { sandbox, asNobody, obstacle, image } = setups.find((one) => one.name === name);
    describeUnless(obstacle, name, () => {
      if (image) skipGapsOf(image);
      define(
        useStack(async () => {
          const { config, env } = options();
          return {
            config: { ...config, sandbox: { ...(await sandbox()), ...config?.sandbox } },
            env,
            asNobody,
          };
        }),
        image ? 'docker' : name,
      );
    });
  }
}

/** For a suite about the agent, which bubblewrap does not run. */
export function onEveryAgentProvider(define, options) {
  onEveryProvider(
    define,
    options,
    inject('setups').filter((name) => !name.startsWith('bubblewrap')),
  );
}
