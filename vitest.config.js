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

export default defineConfig({
  test: {
    // Each file starts servers of its own, and two cores carry two such sets.
    maxWorkers: 2,
    projects: [
      project('all', {
        include: ['test/**/*.test.js'],
        exclude: ['test/package/**'],
        globalSetup: 'test/support/global-setup.js',
      }),
      // Apart, since an install asks npm's registry for what its cache lacks.
      project('package', { include: ['test/package/*.test.js'] }),
    ],
  },
});
