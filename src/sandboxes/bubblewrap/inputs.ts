import { chownSync, createWriteStream, mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { parentsOf } from '../../shared/fields.js';
import type { Content } from '../content.js';

/** Writes the files that a process sees read-only in `INPUTS`. Only the sandbox's user can read them. */
export async function writeInputs(
  folder: string,
  files: Record<string, Content | string>,
  owner: number | undefined,
): Promise<void> {
  const giveToOwner = (path: string): void => {
    if (owner !== undefined) chownSync(path, owner, owner);
  };
  giveToOwner(dirname(folder));
  for (const subfolder of new Set(Object.keys(files).flatMap((name) => parentsOf(`/${name}`)))) {
    mkdirSync(folder + subfolder, { recursive: true, mode: 0o700 });
    giveToOwner(folder + subfolder);
  }
  for (const [name, content] of Object.entries(files)) {
    const path = join(folder, name);
    if (typeof content === 'string') writeFileSync(path, content, { mode: 0o600 });
    else await pipeline(await content.open(), createWriteStream(path, { mode: 0o600 }));
    giveToOwner(path);
  }
}
