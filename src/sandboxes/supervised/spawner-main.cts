// Starts detached programs for spawner.ts, and exits when its parent does.

import type { ChildProcess } from 'node:child_process';
import type { Writable } from 'node:stream';
import type { Launch } from './spawner.js';

const { spawn } = require('node:child_process') as typeof import('node:child_process');
const { closeSync, openSync } = require('node:fs') as typeof import('node:fs');

function start({ argv: [program, ...args], cwd, env, keepsStdin, descriptors }: Launch): ChildProcess {
  const opened: number[] = [];
  try {
    const stdio = descriptors.map((descriptor) => {
      if (descriptor === 'pipe' || 'text' in descriptor) return 'pipe';
      opened.push(openSync(descriptor.file, descriptor.flags, 0o600));
      return opened.at(-1);
    });
    return spawn(program, args, {
      cwd,
      env,
      detached: true,
      stdio: [keepsStdin ? 'pipe' : 'ignore', ...stdio],
    });
  } finally {
    opened.forEach(closeSync);
  }
}

process.on('disconnect', () => process.exit());
process.on('message', ({ id, launch }: { id: number; launch: Launch }) => {
  let child: ChildProcess | undefined;
  let errorText = '';
  const answer = (error?: unknown): void => {
    for (const pipe of child?.stdio?.slice(1) ?? []) pipe?.destroy();
    process.send?.({ id, errorText: error instanceof Error ? error.message : errorText });
  };
  try {
    child = start(launch).once('error', answer).once('close', answer);
    child.stdout?.once('data', answer);
    child.stderr?.setEncoding('utf8').on('data', (text) => {
      errorText += text;
    });
    for (const [at, descriptor] of launch.descriptors.entries())
      if (descriptor !== 'pipe' && 'text' in descriptor)
        (child.stdio[at + 1] as Writable).on('error', () => {}).end(descriptor.text);
  } catch (error) {
    answer(error);
  }
});
