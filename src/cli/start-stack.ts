import type { Home } from '../config/home.js';
import { startStack } from '../local/stack.js';
import type { StackStatus } from '../local/status.js';
import { logoutNotices } from '../local/systemd.js';
import { printLines } from './print.js';
import { withProgress } from './progress.js';

/** Starts the stack. Prints its progress, and any warning about logging out, on stderr. */
export async function startWithNotices(home: Home): Promise<StackStatus> {
  const stack = await withProgress((progress) => startStack(home, (message) => progress.show(message)));
  const notices = logoutNotices(home);
  if (notices.length > 0) await printLines(notices, 'stderr');
  return stack;
}
