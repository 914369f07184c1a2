import { execFileSync } from 'node:child_process';
import { cpSync, mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { bundleWorkflowCode, DefaultLogger } from '@temporalio/worker';

rmSync('dist', { recursive: true, force: true });
// `npm run lint` checks the types; a build only has to emit.
execFileSync(process.execPath, ['node_modules/typescript/bin/tsc', '--noCheck'], {
  stdio: 'inherit',
});
cpSync('src', 'dist', { recursive: true, filter: (path) => !/\.c?ts$/.test(path) });
execFileSync('chmod', ['+x', 'dist/cli/main.js']);

// Bundled ahead of time, so that a worker starts without running webpack.
const { code } = await bundleWorkflowCode({
  workflowsPath: resolve('dist/workflows/index.js'),
  logger: new DefaultLogger('WARN'),
});
writeFileSync('dist/workflow-bundle.js', code);

// For editors, which cannot run `writ schema`.
const { schemas } = await import('../dist/workers/schemas.js');
mkdirSync('dist/schemas');
for (const [name, make] of Object.entries(schemas))
  writeFileSync(`dist/schemas/${name}.json`, JSON.stringify(await make()));
