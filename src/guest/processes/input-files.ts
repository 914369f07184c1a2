import {
  chmodSync,
  closeSync,
  mkdirSync,
  openSync,
  renameSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { dirname, join } from 'node:path';
import type { Readable } from 'node:stream';
import type { StartRequest } from '../protocol/messages.js';
import type { Confinement } from '../system/landlock.js';
import { isRoot } from '../system/privileges.js';

/**
 * Without root, the files that processes share are in this subfolder of the inputs, behind links. Landlock cannot
 * open a folder's files and keep its subfolders closed.
 */
const SHARED = 'shared';

let drafts = 0;

/** Keeps a process from the inputs of others, and from changing its own or the trust stores. */
export const confinementTo = (inputs: string, folder: string): Confinement => ({
  closed: [inputs],
  readOnly: ['/etc', join(inputs, SHARED), join(inputs, folder)],
});

/** Landlock does not govern modes, so a workload may have closed the folders that every later process needs. */
function reopenFolders(inputs: string): void {
  for (const folder of [inputs, join(inputs, SHARED)]) {
    mkdirSync(folder, { recursive: true });
    chmodSync(folder, 0o755);
  }
}

function link(target: string, path: string): void {
  const draft = `${path}.${++drafts}`;
  mkdirSync(dirname(path), { recursive: true, mode: 0o755 });
  symlinkSync(target, draft);
  renameSync(draft, path);
}

/** Reads what follows a start request: writes its files into `inputs`, and returns its script. */
export async function receiveInputs(
  stream: Readable,
  { scriptBytes, files, folder }: StartRequest,
  inputs: string,
): Promise<Buffer> {
  const chunks: AsyncIterator<Buffer> = stream.iterator({ destroyOnReturn: false });
  let rest: Buffer = Buffer.alloc(0);
  const take = async (bytes: number, keep: (part: Buffer) => void): Promise<void> => {
    for (let missing = bytes; missing > 0; ) {
      if (rest.length === 0) {
        const { value, done } = await chunks.next();
        if (done) throw new Error("A process's input files ended early");
        rest = value;
      }
      const part = rest.subarray(0, missing);
      keep(part);
      rest = rest.subarray(part.length);
      missing -= part.length;
    }
  };

  const script: Buffer[] = [];
  await take(scriptBytes, (part) => script.push(part));
  if (!isRoot) reopenFolders(inputs);
  for (const { path, bytes } of files) {
    const isOwn = dirname(path) === folder;
    const isLinked = !isRoot && !isOwn;
    const file = join(inputs, isLinked ? SHARED : '', path);
    // Processes share some files, such as the certificates, so each is replaced in one step.
    const draft = `${file}.${++drafts}`;
    // A process's own folder is closed until the launch opens it to that process's group.
    mkdirSync(dirname(file), { recursive: true, mode: isOwn ? 0o700 : 0o755 });
    const fd = openSync(draft, 'wx', 0o444);
    try {
      await take(bytes, (part) => writeFileSync(fd, part));
      renameSync(draft, file);
      if (isLinked) link(file, join(inputs, path));
    } finally {
      closeSync(fd);
      rmSync(draft, { force: true });
    }
  }
  await chunks.return?.();
  return Buffer.concat(script);
}
