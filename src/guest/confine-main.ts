// A thread of the agent's that starts one child in a new Landlock domain, and ends. See system/confined-children.ts.

import { constants } from 'node:os';
import { workerData } from 'node:worker_threads';
import { spawnChild } from './system/children.js';
import type { ConfinedStart } from './system/confined-children.js';
import { enterNewDomain } from './system/landlock.js';

const { child, closed, result }: ConfinedStart = workerData;
try {
  enterNewDomain(closed);
  Atomics.store(result, 0, spawnChild(child));
} catch (error) {
  const { code } = error as { code: keyof typeof constants.errno };
  Atomics.store(result, 0, -(constants.errno[code] ?? constants.errno.EINVAL));
}
Atomics.notify(result, 0);
