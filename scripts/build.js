import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import {
  cpSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  writeFileSync,
} from 'node:fs';
import { resolve } from 'node:path';

// A build takes half a minute, and setup, `npm pack` and every test command ask for one.
const STAMP = 'dist/.source-hash';
const sources = readdirSync('src', { recursive: true }).map((name) => `src/${name}`);
const hash = createHash('sha256');
for (const path of [
  'scripts/build.js',
  'package.json',
  'package-lock.json',
  'tsconfig.json',
  ...sources.sort(),
])
  if (statSync(path).isFile()) hash.update(`${path}\0`).update(readFileSync(path));
const sourceHash = hash.digest('hex');
if (existsSync(STAMP) && readFileSync(STAMP, 'utf8') === sourceHash) process.exit(0);

rmSync('dist', { recursive: true, force: true });
// `npm run lint` checks the types; a build only has to emit.
execFileSync(process.execPath, ['node_modules/typescript/bin/tsc', '--noCheck'], {
  stdio: 'inherit',
});
cpSync('src', 'dist', { recursive: true, filter: (path) => !/\.c?ts$/.test(path) });
execFileSync('chmod', ['+x', 'dist/cli/main.js']);

// As one CommonJS file, the agent starts in half the time, and with four threads fewer.
const { build } = await import('rolldown');
for (const name of ['agent', 'install'])
  await build({
    input: `dist/guest/${name}-main.js`,
    platform: 'node',
    output: { format: 'cjs', file: `dist/guest/${name}.cjs` },
  });

// Bundled ahead of time, so that a worker starts without running webpack.
const { bundleWorkflowCode, DefaultLogger } = await import('@temporalio/worker');
const { code } = await bundleWorkflowCode({
  workflowsPath: resolve('dist/workflows/index.js'),
  // Otherwise each workflow run evaluates these modules again. Writ's own modules hold a run's state, and are not listed.
  preloadModules: ['@temporalio/workflow', '@temporalio/common'],
  logger: new DefaultLogger('WARN'),
});
writeFileSync('dist/workflow-bundle.js', code);

// For editors, which cannot run `writ schema`.
const { schemas } = await import('../dist/workers/schemas.js');
mkdirSync('dist/schemas');
for (const [name, make] of Object.entries(schemas))
  writeFileSync(`dist/schemas/${name}.json`, JSON.stringify(await make()));

writeFileSync(STAMP, sourceHash);
