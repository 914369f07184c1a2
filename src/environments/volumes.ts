import type { Environment } from '../request/environment.js';
import { drain } from '../sandboxes/transfer.js';
import { hasCode } from '../shared/errors.js';
import type { Ledger } from '../stores/ledger/ledger.js';
import {
  readSnapshot,
  restoreSnapshot,
  type Snapshot,
  type SnapshotContext,
  takeSnapshot,
} from './snapshot.js';

type VolumeRequests = Environment['volumes'];

/** Removes the older copy of a volume that a restored snapshot may have left at the volume's path. */
const CLEAR = 'rm -rf "$1"';

/**
 * Copies each volume into the sandbox, and returns their hashes. Writable volumes are locked for `holder`,
 * the sandbox's id. `hasOwnCopies` means that the sandbox was restored from a snapshot, which may contain
 * copies of the volumes. A volume that was never saved starts with whatever the sandbox has at its path. With
 * `keptSince`, so does a volume that has not been saved since that time: restored processes may have its files open.
 */
export async function restoreVolumes(
  { volumes }: Pick<Ledger, 'volumes'>,
  context: SnapshotContext,
  requested: VolumeRequests,
  { holder, hasOwnCopies, keptSince }: { holder: string; hasOwnCopies: boolean; keptSince?: string },
): Promise<Record<string, string> | undefined> {
  const hashes: [string, string][] = [];
  for (const [name, { path, readOnly }] of Object.entries(requested)) {
    const read = async (): Promise<Snapshot | undefined> => {
      // If the volume has been removed, keep the copy that came with the snapshot. If the volume exists but
      // its content is missing from the artifact store, fail instead.
      const volume = await (readOnly
        ? volumes.named(context.tenant, name)
        : volumes.lockForWriting(context.tenant, name, holder)
      ).catch((error) => (hasOwnCopies && hasCode(error, 'not_found') ? undefined : Promise.reject(error)));
      if (volume && keptSince && volume.updatedAt <= keptSince) return undefined;
      return volume?.snapshot ? readSnapshot(context, volume.snapshot) : undefined;
    };
    // Try twice: the volume's writer may replace the content between the ledger read and the store read.
    const content = await read().catch((error) =>
      hasCode(error, 'not_found') ? read() : Promise.reject(error),
    );
    if (content)
      await drain(
        await context.tools({
          script: CLEAR,
          args: [path],
          overridePermissions: true,
          job: { kind: 'remove' },
        }),
      );
    await drain(await context.tools({ script: 'mkdir -p "$1"', args: [path] }));
    if (content) await restoreSnapshot({ ...context, folder: path }, content);
    hashes.push([name, content?.artifact.sha256 ?? 'empty']);
  }
  return hashes.length > 0 ? Object.fromEntries(hashes) : undefined;
}

/**
 * Saves the volumes that are locked for `holder`, a sandbox's id. If one cannot be packed, the others are
 * still saved.
 */
export async function saveVolumes(
  { volumes }: Pick<Ledger, 'volumes'>,
  context: SnapshotContext,
  requested: VolumeRequests,
  holder: string,
): Promise<void> {
  let failure: unknown;
  for (const name of await volumes.heldBy(holder)) {
    try {
      const { uri } = await takeSnapshot(
        { ...context, folder: requested[name]?.path },
        { roots: ['.'] },
        `volume ${name}`,
      );
      await volumes.save(context.tenant, name, holder, uri);
    } catch (error) {
      if (!hasCode(error, 'snapshot_failed')) throw error;
      failure ??= error;
    }
  }
  if (failure) throw failure;
}
