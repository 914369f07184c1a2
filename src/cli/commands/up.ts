import { locateHome } from '../../config/home.js';
import { printLines } from '../print.js';
import { startWithNotices } from '../start-stack.js';
import { describeStack } from './status.js';

export async function up(): Promise<void> {
  const stack = await startWithNotices(locateHome());
  await printLines(['Writ is up.', ...describeStack(stack)]);
}
