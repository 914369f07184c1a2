import { existsSync, mkdirSync, readdirSync, renameSync, statSync, utimesSync } from 'node:fs';
import { mkdtemp, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { hasErrno } from '../../shared/errors.js';
import { readState, writeState } from '../../stores/private-file.js';

/** Each template takes about 150 MB. */
const TEMPLATES_KEPT = 8;
const ABANDONED_AFTER_MS = 3_600_000;
const DRAFT = 'draft-';

export interface BootedTemplate {
  /** The folder of the saved VM. */
  saved: string;
  /** The session key that its agent has until a restored copy is given another. */
  key: string;
}

/**
 * Saved VMs that have booted and run nothing of a workload's, one for each combination of machine and limits. They are a
 * cache: the least recently used ones are removed, and any may be deleted.
 */
export class BootedTemplates {
  constructor(private readonly folder: string) {}

  find(name: string): BootedTemplate | undefined {
    const saved = join(this.folder, name);
    const state = readState<{ key: string }>(join(saved, 'template.json'));
    if (!state) return undefined;
    utimesSync(saved, new Date(), new Date());
    return { saved, key: state.key };
  }

  /** `save` writes the VM into the folder that it is given. */
  async add(name: string, key: string, save: (folder: string) => Promise<void>): Promise<void> {
    mkdirSync(this.folder, { recursive: true, mode: 0o700 });
    const draft = await mkdtemp(join(this.folder, DRAFT));
    try {
      await save(draft);
      writeState(join(draft, 'template.json'), { key });
      renameSync(draft, join(this.folder, name));
    } catch (error) {
      // Another worker that shares the folder has added the same template.
      if (!hasErrno(error, 'ENOTEMPTY')) throw error;
    } finally {
      await rm(draft, { recursive: true, force: true });
    }
    await this.#removeOld();
  }

  /** The rename makes sure that no worker finds half a template. */
  async remove(name: string): Promise<void> {
    const doomed = await mkdtemp(join(this.folder, DRAFT));
    if (existsSync(join(this.folder, name))) renameSync(join(this.folder, name), doomed);
    await rm(doomed, { recursive: true, force: true });
  }

  async #removeOld(): Promise<void> {
    const newestFirst = readdirSync(this.folder)
      .map((name) => ({
        name,
        usedAt: statSync(join(this.folder, name), { throwIfNoEntry: false })?.mtimeMs ?? 0,
      }))
      .sort((one, other) => other.usedAt - one.usedAt);
    const old = [
      ...newestFirst.filter(({ name }) => !name.startsWith(DRAFT)).slice(TEMPLATES_KEPT),
      ...newestFirst.filter(
        ({ name, usedAt }) => name.startsWith(DRAFT) && usedAt < Date.now() - ABANDONED_AFTER_MS,
      ),
    ];
    for (const { name } of old) await this.remove(name);
  }
}
