import { defineConfig } from 'vitest/config';

const project = (name, test) => ({
  test: {
    name,
    testTimeout: 180_000,
    hookTimeout: 180_000,
    // Tests run what users run: the built files, untransformed.
    server: { deps: { external: [/\/dist\//] } },
    ...test,
  },
});

/** What `npm test` runs, which has to stay under 15 minutes. A file that is not named here is a long one. */
const CORE = [
  'test/{unit,histories,stores,conformance,targets,egress}/*.test.js',
  'test/stack/{gateway,tenancy,tickets,temporal}.test.js',
];
const globalSetup = 'test/support/global-setup.js';

export default defineConfig({
  test: {
    // Each file starts servers of its own, and two cores carry two such sets.
    maxWorkers: 2,
    projects: [
      project('core', { include: CORE, provide: { setups: ['bubblewrap'] }, globalSetup }),
      project('long', {
        include: ['test/**/*.test.js'],
        exclude: [...CORE, 'test/package/**'],
        globalSetup,
      }),
      project('other providers', {
        include: ['test/conformance/*.test.js'],
        // It drives both providers by itself.
        exclude: ['test/conformance/provider.test.js'],
        provide: { setups: ['bubblewrap as an ordinary user', 'docker'] },
        globalSetup,
      }),
      // Apart, since an install asks npm's registry for what its cache lacks.
      project('package', { include: ['test/package/*.test.js'] }),
    ],
  },
});
