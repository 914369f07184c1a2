import { randomUUID } from 'node:crypto';
import { urisIn } from '../../shared/artifact.js';
import type { Artifacts } from '../../stores/artifacts/artifacts.js';
import { timeIn } from '../../stores/ledger/database/tables.js';
import type { Retention } from '../../stores/ledger/tenants/retention.js';
import type { Dependencies } from '../dependencies.js';
import { type SweepResult, SweepTasks } from './tasks.js';

const DAY_MS = 86_400_000;
const REMOVAL_LEASE_MS = 300_000;

/** Removes the operations, uploads and stored files that are older than the retention period. */
export async function applyRetention(
  { ledger: { retention, operations, environments, consoleSessions }, artifacts, keepForMs }: Dependencies,
  signal: AbortSignal,
): Promise<SweepResult<'operationsExpired' | 'blobsRemoved'>> {
  let operationsExpired = 0;
  await retention.deleteShortLivedRows(timeIn(-7 * DAY_MS));
  await consoleSessions.deleteExpired();
  if (keepForMs !== undefined) {
    const before = timeIn(-keepForMs);
    const urisInUse = await environments.baselinesInUse();
    for (const { key } of await operations.unreleased())
      urisInUse.push(...urisIn([await operations.requestOf(key), (await operations.get(key)).manifest]));
    while (!signal.aborted) {
      const count = await retention.expireOperations(before, urisInUse);
      if (count === 0) break;
      operationsExpired += count;
      // Yield to the event loop, so that heartbeats are still sent: SQLite calls never yield.
      await new Promise(setImmediate);
    }
    await retention.expireUploads(before, urisInUse);
    await retention.expireApprovals(before);
  }
  const tasks = new SweepTasks(signal);
  const blobsRemoved = await removeDiscarded(retention, artifacts, tasks);
  return { operationsExpired, blobsRemoved, failures: tasks.failures };
}

async function removeDiscarded(
  retention: Retention,
  artifacts: Artifacts,
  tasks: SweepTasks,
): Promise<number> {
  const holder = randomUUID();
  let removed = 0;
  try {
    while (
      (await retention.discardedBlobs()).length > 0 &&
      (await retention.leaseBlobRemoval(holder, REMOVAL_LEASE_MS))
    ) {
      const until = Date.now() + REMOVAL_LEASE_MS / 2;
      const before = removed;
      for (const blob of await retention.discardedBlobs()) {
        if (Date.now() > until) break;
        await tasks.run(`Removing the stored file ${blob.sha256}`, async () => {
          await artifacts.removeBytes(blob.tenant, blob.sha256);
          await retention.markGone(blob);
          removed++;
        });
      }
      // The remaining files cannot be removed now. The next sweep tries again.
      if (removed === before) break;
    }
  } finally {
    await retention.leaseBlobRemoval(holder, 0);
  }
  return removed;
}
