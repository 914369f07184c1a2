import { readFileSync } from 'node:fs';
import { join } from 'node:path';

export const workerLogOf = (stack) => readFileSync(join(stack.home, 'logs/worker.log'), 'utf8');

/** Which parts work, as /readyz says, and its `status`. */
export async function readinessOf(stack) {
  const { status, body } = await stack.http('GET', '/readyz', undefined, { token: null });
  return { status, ...body };
}
