import { spawnSync } from 'node:child_process';
import { resolve } from 'node:path';
import { quote } from '../dist/channels/command-fields.js';

const writ = resolve('dist/cli/main.js');

for (const command of ['up', 'demo', 'status']) {
  const stdio = ['ignore', command === 'up' ? 'ignore' : 'inherit', 'inherit'];
  const { status } = spawnSync(process.execPath, [writ, command], { stdio });
  if (status !== 0) process.exit(status ?? 1);
  console.log();
}

console.log(`To call writ from now on:

  alias writ=${quote(/^[\w/.-]+$/.test(writ) ? writ : quote(writ))}

Or run \`npm link\` here, which may need sudo.
Then try \`writ run -- uname -a\`. \`writ down\` stops the stack.`);
