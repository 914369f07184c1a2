import { execFile } from 'node:child_process';
import { existsSync, readdirSync, renameSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { KeyedMutex } from '../../shared/keyed-mutex.js';
import type { Base } from '../sandbox-spec.js';
import { runTool } from './enter.js';
import { Holder } from './holder.js';
import type { Host } from './host.js';

/** Unpacks each base once, inside a sandbox of its own, for others to lie over. */
export class Bases {
  readonly #turns = new KeyedMutex();

  constructor(private readonly root: string) {}

  folderOf(host: Host, base: Base): Promise<string> {
    // Its files belong to the sandboxes' user, which writ.yaml can change.
    const folder = join(this.root, `${base.name}-${host.owner ?? 'own'}`);
    return this.#turns.take(folder, async () => {
      if (!existsSync(folder)) await unpack(host, base, folder);
      return folder;
    });
  }

  async removeAllBut(kept: string[]): Promise<void> {
    for (const name of existsSync(this.root) ? readdirSync(this.root) : []) {
      const folder = join(this.root, name);
      if (!kept.includes(name.replace(/-.*/, '')))
        await this.#turns.take(folder, () => new Holder(folder).remove());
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
    // After a power cut, a base that is there must be whole.
    await promisify(execFile)('sync', ['-f', draft]);
    renameSync(join(draft, 'data'), folder);
  } finally {
    await holder.remove();
  }
}
