import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    include: ['test/**/*.test.js'],
    globalSetup: 'test/support/global-setup.js',
    // Each file starts servers of its own, and two cores carry one such set.
    fileParallelism: false,
    testTimeout: 180_000,
    hookTimeout: 180_000,
    // Tests run what users run: the built files, untransformed.
    server: { deps: { external: [/\/dist\//] } },
  },
});
