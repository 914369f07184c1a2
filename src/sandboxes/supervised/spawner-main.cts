// Starts detached programs for spawner.ts, and ends with the process that started it.

import type { ChildProcess } from 'node:child_process';
import type { Writable } from 'node:stream';
import type { Launch } from './spawner.js';

const { spawn } = require('node:child_process') as typeof import('node:child_process');
const { closeSync, openSync } = require('node:fs') as typeof import('node:fs');

function start({ argv: [program = '', ...args], cwd, env, descriptors }: Launch): ChildProcess {
  const opened: number[] = [];
  try {
    const stdio = descriptors.map((one) => {
      if (one === 'pipe' || 'text' in one) return 'pipe';
      opened.push(openSync(one.file, one.flags, 0o600));
      return opened.at(-1);
    });
    return spawn(program, args, { cwd, env, detached: true, stdio: ['ignore', ...stdio] });
  } finally {
    opened.forEach(closeSync);
  }
}

process.on('disconnect', () => process.exit());
process.on('message', ({ id, launch }: { id: number; launch: Launch }) => {
  let child: ChildProcess | undefined;
  let complaint = '';
  const answer = (error?: unknown): void => {
    for (const pipe of child?.stdio ?? []) pipe?.destroy();
    process.send?.({ id, complaint: error instanceof Error ? error.message : complaint });
  };
  try {
    child = start(launch).once('error', answer).once('close', answer);
    child.stdout?.once('data', answer);
    child.stderr?.setEncoding('utf8').on('data', (text) => {
      complaint += text;
    });
    for (const [at, one] of launch.descriptors.entries())
      if (one !== 'pipe' && 'text' in one)
        (child.stdio[at + 1] as Writable).on('error', () => {}).end(one.text);
  } catch (error) {
    answer(error);
  }
});
