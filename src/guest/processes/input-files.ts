import { closeSync, mkdirSync, openSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import type { Readable } from 'node:stream';
import type { StartRequest } from '../protocol/messages.js';

let drafts = 0;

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
  for (const { path, bytes } of files) {
    const file = join(inputs, path);
    // Processes share some files, such as the certificates, so each is replaced in one step.
    const draft = `${file}.${++drafts}`;
    // A process's own folder is closed until the launch opens it to that process's group.
    mkdirSync(dirname(file), { recursive: true, mode: dirname(path) === folder ? 0o700 : 0o755 });
    const fd = openSync(draft, 'wx', 0o444);
    try {
      await take(bytes, (part) => writeFileSync(fd, part));
      renameSync(draft, file);
    } finally {
      closeSync(fd);
      rmSync(draft, { force: true });
    }
  }
  await chunks.return?.();
  return Buffer.concat(script);
}
