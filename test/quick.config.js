import { defineConfig } from 'vitest/config';

/** All that needs no server: pure functions, and the replay of stored histories. */
export default defineConfig({
  test: {
    include: ['test/{unit,histories}/*.test.js'],
    testTimeout: 60_000,
    server: { deps: { external: [/\/dist\//] } },
  },
});
