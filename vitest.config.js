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
/** What `npm run test:long` runs on the other providers. `npm run test:providers` runs all of conformance on them. */
const SHORT_CONFORMANCE = 'test/conformance/{boundary,files,lifecycle}.test.js';
const otherProviders = { setups: ['bubblewrap as an ordinary user', 'docker'] };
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
      project('other providers', { include: [SHORT_CONFORMANCE], provide: otherProviders, globalSetup }),
      project('other providers, the rest', {
        include: ['test/conformance/*.test.js'],
        // provider.test.js drives both providers by itself.
        exclude: [SHORT_CONFORMANCE, 'test/conformance/provider.test.js'],
        provide: otherProviders,
        globalSetup,
      }),
      // Apart, since an install asks npm's registry for what its cache lacks.
      project('package', { include: ['test/package/*.test.js'] }),
    ],
  },
});
