import { execFile } from 'node:child_process';
import { existsSync, readdirSync, renameSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { KeyedMutex } from '../../shared/keyed-mutex.js';
import type { Base } from '../sandbox-spec.js';
import { runTool } from './enter.js';
import { Holder } from './holder.js';
import type { Host } from './host.js';

/**
 * Stores bases: sets of initial files, such as a template's, that sandboxes share as the lower layer of an
 * overlay mount. Each base is unpacked once, in a temporary sandbox.
 */
export class Bases {
  readonly #locks = new KeyedMutex();

  constructor(private readonly root: string) {}

  folderOf(host: Host, base: Base): Promise<string> {
    // Include the sandboxes' uid in the folder's name. That uid owns the files, so a new `hostUid` in
    // writ.yaml needs a new copy.
    const folder = join(this.root, `${base.name}-${host.owner ?? 'own'}`);
    return this.#locks.take(folder, async () => {
      if (!existsSync(folder)) await unpack(host, base, folder);
      return folder;
    });
  }

  async removeAllBut(kept: string[]): Promise<void> {
    for (const name of existsSync(this.root) ? readdirSync(this.root) : []) {
      const folder = join(this.root, name);
      if (!kept.includes(name.replace(/-.*/, '')))
        await this.#locks.take(folder, () => new Holder(folder).remove());
    }
  }
}

async function unpack(host: Host, base: Base, folder: string): Promise<void> {
  const draft = `${folder}.draft`;
  const holder = new Holder(draft);
  await holder.remove();
  try {
    const pid = await holder.start(host);
    await base.fill(async (spec) => runTool(host, pid, spec));
    await holder.stop();
    // Sync before the rename, so that a base that exists after a power cut is complete.
    await promisify(execFile)('sync', ['-f', draft]);
    renameSync(join(draft, 'data'), folder);
  } finally {
    await holder.remove();
  }
}
