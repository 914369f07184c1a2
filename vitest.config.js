import { defineConfig } from 'vitest/config';
import { BaseSequencer } from 'vitest/node';

/** Each file starts its own servers and waits for them about half the time, so two cores carry four files. */
const WORKERS = 4;
/** For the files in HEAVY, which run after all others. */
const HEAVY_WORKERS = 2;

/** What `npm test` runs. A file that is not named here is a long one. */
const CORE = [
  'test/{unit,histories,stores,conformance,targets,egress}/*.test.js',
  'test/stack/{gateway,tenancy,tickets,temporal}.test.js',
];
/** Long files that keep the CPU busy or race against a clock, and can fail on a smaller share of the CPU. */
const HEAVY = [
  'test/crash/{matrix,steps,chaos}.test.js',
  'test/screens/*.test.js',
  'test/stack/{machines,full-disk,stalling-inputs}.test.js',
];
/** What `npm run test:long` runs on the other providers. `npm run test:providers` runs all of conformance on them. */
const SHORT_CONFORMANCE = 'test/conformance/{agent,boundary,files,lifecycle,verify}.test.js';
/** What CI runs of `npm run test:kubernetes`. */
const SHORT_KUBERNETES = 'test/kubernetes/provider.test.js';
/** What CI runs of `npm run test:microvm`. */
const SHORT_MICROVM = 'test/microvm/provider.test.js';
/** An emulated VM keeps a core busy, and runs programs ten to fifty times slower than the host. */
const emulated = {
  provide: { setups: ['microvm'] },
  maxWorkers: HEAVY_WORKERS,
  sequence: { groupOrder: 1 },
  testTimeout: 600_000,
  expect: { poll: { timeout: 120_000 } },
};
const otherProviders = { setups: ['bubblewrap as an ordinary user', 'docker'] };

/** These start first, so that no run ends waiting for one of them. Vitest alone would judge them by their size. */
const SLOW_FOR_THEIR_SIZE = [
  'package/install',
  'crash/matrix',
  'crash/chaos',
  'stack/unguarded-drills',
  'conformance/drills',
  'stack/supervisor',
  'stack/package-managers',
  'conformance/lifecycle',
  'conformance/boundary',
  'conformance/files',
];

class SlowFirst extends BaseSequencer {
  async sort(files) {
    const rank = ({ moduleId }) => {
      const index = SLOW_FOR_THEIR_SIZE.findIndex((name) => moduleId.endsWith(`/${name}.test.js`));
      return index === -1 ? SLOW_FOR_THEIR_SIZE.length : index;
    };
    return (await super.sort(files)).sort((one, other) => rank(one) - rank(other));
  }
}

const project = (name, test) => ({
  test: {
    name,
    maxWorkers: WORKERS,
    testTimeout: 180_000,
    hookTimeout: 180_000,
    expect: { poll: { timeout: 30_000 } },
    // Tests run what users run: the built files, untransformed.
    server: { deps: { external: [/\/dist\//] } },
    ...test,
  },
});

export default defineConfig({
  test: {
    globalSetup: 'test/support/global-setup.js',
    sequence: { sequencer: SlowFirst },
    projects: [
      project('core', {
        include: CORE,
        exclude: ['test/conformance/agent.test.js'],
        provide: { setups: ['bubblewrap'] },
      }),
      project('long', {
        include: ['test/**/*.test.js'],
        exclude: [...CORE, ...HEAVY, 'test/{package,kubernetes,microvm,compose}/**'],
      }),
      project('heavy', { include: HEAVY, maxWorkers: HEAVY_WORKERS, sequence: { groupOrder: 1 } }),
      project('other providers', { include: [SHORT_CONFORMANCE], provide: otherProviders }),
      project('other providers, the rest', {
        include: ['test/conformance/*.test.js'],
        // provider.test.js drives both providers by itself.
        exclude: [SHORT_CONFORMANCE, 'test/conformance/provider.test.js'],
        provide: otherProviders,
      }),
      project('other providers, other images, the rest', {
        include: ['test/conformance/*.test.js'],
        exclude: ['test/conformance/provider.test.js'],
        provide: { setups: ['docker with musl', 'docker with no shell'] },
        // The first run compiles the musl image's programs.
        hookTimeout: 1_800_000,
      }),
      project('other providers, coding on Docker, the rest', {
        include: ['test/stack/{round-trip,agents}.test.js'],
        provide: { setups: ['docker'] },
      }),
      // Each file starts a cluster of its own.
      project('kubernetes', {
        include: [SHORT_KUBERNETES],
        maxWorkers: HEAVY_WORKERS,
        sequence: { groupOrder: 1 },
      }),
      project('kubernetes, the rest', {
        include: ['test/kubernetes/*.test.js'],
        exclude: [SHORT_KUBERNETES],
        maxWorkers: 1,
      }),
      project('kubernetes conformance, the rest', {
        include: ['test/conformance/*.test.js'],
        globalSetup: 'test/support/kubernetes/global-setup.js',
        provide: { setups: ['kubernetes'] },
        maxWorkers: HEAVY_WORKERS,
        sequence: { groupOrder: 2 },
        // Every sandbox is a pod, which takes seconds to start.
        testTimeout: 600_000,
      }),
      project('microvm', { include: [SHORT_MICROVM], ...emulated }),
      project('microvm, the rest', {
        include: ['test/microvm/*.test.js'],
        exclude: [SHORT_MICROVM],
        ...emulated,
      }),
      project('microvm conformance, the rest', { include: ['test/conformance/*.test.js'], ...emulated }),
      // Apart, since an install asks npm's registry for what its cache lacks.
      project('package', { include: ['test/package/*.test.js'] }),
    ],
  },
});
