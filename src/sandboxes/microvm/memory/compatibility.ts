import type { MicrovmConfig } from '../../../config/microvm.js';
import type { Budget } from '../../../request/environment.js';
import { memoryUnavailable } from '../../memory.js';
import { findImage, type VmImage } from '../images/store.js';
import type { VmHost } from '../inspect-host.js';
import { cpuFeaturesFor } from '../machine.js';
import { limitsOf } from '../manifest.js';
import { layoutOf, runtimeDiskOf } from '../runtime-disk.js';
import type { SavedSandbox } from './saved-sandbox.js';

interface RestoreTarget extends Pick<MicrovmConfig, 'accel' | 'folder'> {
  host: VmHost;
  /** The image that the request names. */
  reference: string;
  budget: Budget;
}

/** Returns a saved sandbox's image. Throws `memory_unavailable` unless the sandbox can run here, and matches the request. */
export async function requireCompatibleImage(
  saved: SavedSandbox,
  { host, accel, folder, reference, budget }: RestoreTarget,
): Promise<VmImage> {
  const { machine, limits } = saved;
  const { cpu } = limitsOf(host, budget, limits.outputMb.value);
  const values = {
    hypervisor: [machine.hypervisor, host.hypervisor.version],
    accel: [machine.accel, accel],
    'CPU features': [machine.cpuFeatures, cpuFeaturesFor(accel)],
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
