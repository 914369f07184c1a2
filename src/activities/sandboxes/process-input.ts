import { existsSync, readlinkSync, statSync, symlinkSync, writeFileSync } from 'node:fs';
import { appendFile } from 'node:fs/promises';
import { dirname } from 'node:path';
import { hasErrno } from '../../shared/errors.js';
import { syncToDisk } from '../../stores/private-file.js';
import type { ProcessFolder } from './process-folder.js';
import type { Input, ProcessSpec } from './provider.js';

/** Ctrl-D ends a terminal's input only at the start of a line. Elsewhere it ends the line. */
const CTRL_D = '\x04';

/** Whether its stdin comes from the file `input`, which its supervisor follows as it grows. */
export const isFed = ({ takesInput, terminal }: ProcessSpec): boolean => Boolean(takesInput || terminal);

/** What is typed into one process. The caller takes one write at a time. */
export class ProcessInput {
  constructor(private readonly folder: ProcessFolder) {}

  async create({ terminal, stdin, takesInput }: ProcessSpec): Promise<void> {
    writeFileSync(this.#file, '', { mode: 0o600 });
    if (terminal) writeFileSync(this.folder.file('terminal'), '');
    await this.write({ content: stdin, eof: !takesInput });
  }

  get isClosed(): boolean {
    return existsSync(this.folder.file('input.closed'));
  }

  /** Its marker holds the size that the file has once it is in. One whose file is gone may have been read. */
  has(id: string): boolean {
    try {
      const end = Number(readlinkSync(this.#markerOf(id)));
      return (statSync(this.#file, { throwIfNoEntry: false })?.size ?? end) >= end;
    } catch (error) {
      if (hasErrno(error, 'ENOENT')) return false;
      throw error;
    }
  }

  async write({ id, content, eof }: Input): Promise<void> {
    // Opened first, so that a store that is down leaves no marker.
    const source = await content?.open();
    if (id) {
      symlinkSync(String(statSync(this.#file).size + (content?.bytes ?? 0)), this.#markerOf(id));
      await syncToDisk(dirname(this.folder.marker));
    }
    let isMidLine = false;
    for await (const chunk of source ?? []) {
      await appendFile(this.#file, chunk);
      isMidLine = chunk.at(-1) !== 0x0a && chunk.length > 0;
    }
    if (!eof) return;
    if (existsSync(this.folder.file('terminal')))
      await appendFile(this.#file, CTRL_D.repeat(isMidLine ? 2 : 1));
    else writeFileSync(this.folder.file('input.closed'), '');
  }

  get #file(): string {
    return this.folder.file('input');
  }

  #markerOf(id: string): string {
    return `${this.folder.marker}.${id}`;
  }
}
