import { oneLine } from '../../shared/text.js';
import type { Argv } from '../argv.js';
import { UTILITIES } from '../host-paths.js';
import { launchDetached } from '../supervised/spawner.js';

/** Runs one of the host's programs to its end, and throws with its messages if it fails. */
export async function runProgram(argv: Argv, cwd = '/'): Promise<void> {
  const errorText = await launchDetached({
    argv: ['sh', '-c', 'said=$("$@" 2>&1) || echo "$1 failed: $said" >&2', 'sh', ...argv],
    cwd,
    env: { PATH: UTILITIES },
    descriptors: ['pipe', 'pipe'],
  });
  if (errorText) throw new Error(oneLine(errorText, 600));
}
