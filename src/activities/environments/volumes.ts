import type { Environment } from '../../shared/environment.js';
import type { Ledger } from '../../stores/ledger/ledger.js';
import { drain } from '../sandboxes/transfer.js';
import { type Place, readSnapshot, restoreSnapshot, takeSnapshot } from './snapshot.js';

type Wanted = Environment['volumes'];

/** What a snapshot has in a volume's place is an older copy. */
const CLEAR = 'rm -rf "$1"';

/** Copies each volume in. `holder` takes those that it may write. */
export async function bringVolumes(
  { volumes }: Ledger,
  place: Place,
  wanted: Wanted,
  holder: string,
): Promise<void> {
  for (const [name, { path, readOnly }] of Object.entries(wanted)) {
    const { snapshot } = await (readOnly
      ? volumes.named(place.tenant, name)
      : volumes.take(place.tenant, name, holder));
    await drain(await place.tools({ script: CLEAR, args: [path], overridePermissions: true }));
    await drain(await place.tools({ script: 'mkdir -p "$1"', args: [path] }));
    if (snapshot) await restoreSnapshot({ ...place, folder: path }, await readSnapshot(place, snapshot));
  }
}

export async function saveVolumes(
  { volumes }: Ledger,
  place: Place,
  wanted: Wanted,
  holder: string,
): Promise<void> {
  for (const name of await volumes.heldBy(holder)) {
    const { uri } = await takeSnapshot({ ...place, folder: wanted[name]?.path }, { roots: ['.'] }, name);
    await volumes.save(place.tenant, name, holder, uri);
  }
}
