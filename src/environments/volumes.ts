import type { Environment } from '../request/environment.js';
import { drain } from '../sandboxes/transfer.js';
import { hasCode } from '../shared/errors.js';
import type { Ledger } from '../stores/ledger/ledger.js';
import { type Place, readSnapshot, restoreSnapshot, type Snapshot, takeSnapshot } from './snapshot.js';

type Wanted = Environment['volumes'];

/** What a snapshot has in a volume's place is an older copy. */
const CLEAR = 'rm -rf "$1"';

/**
 * Copies each volume in, and gives the hash of each. `holder` takes those that it may write.
 * One that was never saved starts as what the sandbox has in its place.
 */
export async function bringVolumes(
  { volumes }: Pick<Ledger, 'volumes'>,
  place: Place,
  wanted: Wanted,
  { holder, hasOwnCopies }: { holder: string; hasOwnCopies: boolean },
): Promise<Record<string, string> | undefined> {
  const hashes: [string, string][] = [];
  for (const [name, { path, readOnly }] of Object.entries(wanted)) {
    const read = async (): Promise<Snapshot | undefined> => {
      // A snapshot's copy stands in for a volume that was removed, but never for one whose bytes the store lacks.
      const volume = await (readOnly
        ? volumes.named(place.tenant, name)
        : volumes.take(place.tenant, name, holder)
      ).catch((error) => (hasOwnCopies && hasCode(error, 'not_found') ? undefined : Promise.reject(error)));
      return volume?.snapshot ? readSnapshot(place, volume.snapshot) : undefined;
    };
    // The volume's writer may replace its content between the two readings.
    const content = await read().catch((error) =>
      hasCode(error, 'not_found') ? read() : Promise.reject(error),
    );
    if (content) await drain(await place.tools({ script: CLEAR, args: [path], overridePermissions: true }));
    await drain(await place.tools({ script: 'mkdir -p "$1"', args: [path] }));
    if (content) await restoreSnapshot({ ...place, folder: path }, content);
    hashes.push([name, content?.artifact.sha256 ?? 'empty']);
  }
  return hashes.length > 0 ? Object.fromEntries(hashes) : undefined;
}

/** One that cannot be saved does not keep the others from it. */
export async function saveVolumes(
  { volumes }: Pick<Ledger, 'volumes'>,
  place: Place,
  wanted: Wanted,
  holder: string,
): Promise<void> {
  let failure: unknown;
  for (const name of await volumes.heldBy(holder)) {
    try {
      const { uri } = await takeSnapshot(
        { ...place, folder: wanted[name]?.path },
        { roots: ['.'] },
        `volume ${name}`,
      );
      await volumes.save(place.tenant, name, holder, uri);
    } catch (error) {
      if (!hasCode(error, 'snapshot_failed')) throw error;
      failure ??= error;
    }
  }
  if (failure) throw failure;
}
