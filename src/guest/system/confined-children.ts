import { createRequire } from 'node:module';
import { getSystemErrorName } from 'node:util';
import { RUNTIME_FOLDER } from '../protocol/messages.js';
import type { ChildSpec } from './children.js';

/** Long enough for a thread to start under the smallest CPU budget. */
const START_WITHIN_MS = 30_000;

/** What confine-main.ts gets. It stores the child's pid in `result`, or an error's negative number. */
export interface ConfinedStart {
  child: ChildSpec;
  closed: string[];
  result: Int32Array;
}

/** Like `spawnChild`, in a Landlock domain of the child's own. A thread cannot leave a domain, so each child takes a new thread. */
export function spawnConfined(child: ChildSpec, closed: string[]): number {
  // Loaded late, because an agent that is root never needs it.
  const { Worker }: typeof import('node:worker_threads') = createRequire(import.meta.url)(
    'node:worker_threads',
  );
  const result = new Int32Array(new SharedArrayBuffer(4));
  const workerData: ConfinedStart = { child, closed, result };
  const thread = new Worker(`${RUNTIME_FOLDER}/confine.cjs`, { workerData, stdout: true, stderr: true }).on(
    'error',
    () => {},
  );
  Atomics.wait(result, 0, 0, START_WITHIN_MS);
  const pid = Atomics.load(result, 0);
  if (pid > 0) return pid;
  void thread.terminate();
  const code = pid < 0 ? getSystemErrorName(pid) : 'ETIMEDOUT';
  throw Object.assign(new Error(`Starting a process under Landlock failed with ${code}`), { code });
}
