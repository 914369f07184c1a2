import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    include: ['test/compose/*.test.js'],
    testTimeout: 600_000,
    // The first hook builds the Dockerfile.
    hookTimeout: 1_800_000,
    server: { deps: { external: [/\/dist\//] } },
  },
});
