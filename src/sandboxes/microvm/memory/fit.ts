import { existsSync } from 'node:fs';
import { open } from 'node:fs/promises';
import type { MicrovmConfig } from '../../../config/microvm.js';
import type { Budget } from '../../../request/environment.js';
import { sha256 } from '../../../shared/fingerprint.js';
import { memoryUnavailable } from '../../memory.js';
import { findImage, type VmImage } from '../images/store.js';
import type { VmHost } from '../inspect-host.js';
import { limitsOf } from '../manifest.js';
import { runtimeDiskOf } from '../runtime-disk.js';
import type { SavedSandbox } from './saved-sandbox.js';

/** An erofs disk's superblock, which has its random id, lies within these first bytes. */
const DISK_HEAD_BYTES = 4096;

/** Identifies one build of a disk. Another build of the same files has them in other blocks, which a guest has cached. */
export async function layoutOf(disk: string): Promise<string | undefined> {
  if (!existsSync(disk)) return undefined;
  const file = await open(disk);
  const { buffer } = await file.read(Buffer.alloc(DISK_HEAD_BYTES)).finally(() => file.close());
  return sha256(buffer);
}

interface Wanted extends Pick<MicrovmConfig, 'accel' | 'folder'> {
  host: VmHost;
  /** The image that the request names. */
  reference: string;
  budget: Budget;
}

/** Returns a saved sandbox's image. Throws `memory_unavailable` unless the sandbox can run here, and is what is wanted. */
export async function fittingImageOf(
  saved: SavedSandbox,
  { host, accel, folder, reference, budget }: Wanted,
): Promise<VmImage> {
  const { machine, limits } = saved;
  const { cpu } = limitsOf(host, budget, limits.outputMb.value);
  const values = {
    hypervisor: [machine.hypervisor, host.hypervisor.version],
    accel: [machine.accel, accel],
    image: [
      machine.image,
      reference === saved.reference ? machine.image : (findImage(folder, reference)?.digest ?? reference),
    ],
    cpu: [`${limits.cpu.value} by ${limits.cpu.enforcedBy}`, `${cpu.value} by ${cpu.enforcedBy}`],
    memoryMb: [limits.memoryMb.value, budget.memoryMb],
    diskMb: [limits.diskMb.value, budget.diskMb],
    pids: [limits.pids.value, budget.pids],
  };
  for (const [name, [was, now]] of Object.entries(values))
    if (was !== now)
      throw memoryUnavailable(`they were saved with ${name} ${was}, and would now have ${now}`);
  const image = findImage(folder, machine.image);
  if (!image) throw memoryUnavailable(`this host lacks their image, ${machine.image}`);
  const runtime = runtimeDiskOf(folder, machine.runtime);
  const layout = await layoutOf(runtime);
  if (!layout || layout !== saved.runtimeLayout)
    throw memoryUnavailable(`this host lacks the disk that their agent ran from, ${machine.runtime}`);
  return image;
}
