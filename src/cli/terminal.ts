import { spawnSync } from 'node:child_process';
import type { TerminalSize } from '../channels/command-fields.js';

/** The default time limit of an interactive command. The usual ten minutes would end a shell while it is in use. */
export const INTERACTIVE_TIMEOUT = '24h';

/** The size of the user's terminal, or 24 by 80 if it reports none. */
export function terminalSize(): TerminalSize {
  const { rows, columns } = process.stdout.isTTY ? process.stdout : process.stderr;
  return { rows: rows || 24, columns: columns || 80 };
}

/** Runs `work` with every key, including Ctrl-C, delivered on stdin. Does nothing more if stdin is no terminal. */
export async function inRawMode<T>(work: () => Promise<T>): Promise<T> {
  if (!process.stdin.isTTY) return work();
  // A terminal that was closed fails each call. SIGHUP reports that, and the command must still be cancelled.
  process.stdin.on('error', () => {}).setRawMode(true);
  // Node's raw mode still turns each line feed into CR LF, which misplaces the cursor of a full-screen program.
  spawnSync('stty', ['-opost'], { stdio: ['inherit', 'ignore', 'ignore'] });
  try {
    return await work();
  } finally {
    process.stdin.setRawMode(false);
  }
}
