import { locateHome } from '../../config/home.js';
import { stopStack } from '../../local/stack.js';
import { printLines } from '../print.js';

export async function down(): Promise<void> {
  const stopped = 'Writ is down. Any running action goes on within its limits, and `writ up` picks it up.';
  await printLines([(await stopStack(locateHome())) ? stopped : 'Writ was not running.']);
}
