import { startStack } from '../../workers/embedded/stack.js';
import { locateHome } from '../../workers/home.js';
import { printLines } from '../print.js';
import { withProgress } from '../progress.js';
import { describeStack } from './status.js';

export async function up(): Promise<void> {
  const stack = await withProgress((progress) =>
    startStack(locateHome(), (message) => progress.show(message)),
  );
  await printLines(['Writ is up.', ...describeStack(stack)]);
}
