import {
  closeSync,
  constants,
  existsSync,
  openSync,
  readlinkSync,
  rmSync,
  statSync,
  symlinkSync,
  writeFileSync,
  writeSync,
} from 'node:fs';
import { appendFile } from 'node:fs/promises';
import { dirname } from 'node:path';
import { hasErrno } from '../shared/errors.js';
import { syncToDisk } from '../stores/private-file.js';
import type { ProcessFolder } from './process-folder.js';
import type { Input, ProcessSpec, Written } from './provider.js';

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

  get bytes(): number {
    return statSync(this.#file).size;
  }

  get isClosed(): boolean {
    return existsSync(this.folder.file('input.closed'));
  }

  /** Its marker holds the file's size before and after it. One whose file is gone may have been read. */
  shareOf(id: string): Written {
    try {
      const [start = 0, end = 0] = readlinkSync(this.#markerOf(id)).split('-').map(Number);
      const size = statSync(this.#file, { throwIfNoEntry: false })?.size ?? end;
      return size >= end ? 'all' : size > start ? 'part' : 'none';
    } catch (error) {
      if (hasErrno(error, 'ENOENT')) return 'none';
      throw error;
    }
  }

  async write({ id, content, eof }: Input): Promise<void> {
    // Opened first, so that a store that is down leaves no marker.
    const source = await content?.open();
    if (id) {
      const size = this.bytes;
      rmSync(this.#markerOf(id), { force: true });
      symlinkSync(`${size}-${size + (content?.bytes ?? 0)}`, this.#markerOf(id));
      await syncToDisk(dirname(this.folder.marker));
    }
    let isMidLine = false;
    for await (const chunk of source ?? []) {
      await appendFile(this.#file, chunk);
      isMidLine = chunk.at(-1) !== 0x0a && chunk.length > 0;
    }
    if (eof && existsSync(this.folder.file('terminal')))
      await appendFile(this.#file, CTRL_D.repeat(isMidLine ? 2 : 1));
    else if (eof) writeFileSync(this.folder.file('input.closed'), '');
    this.#wakeSupervisor();
  }

  /** Only supervise.sh has this pipe. If nobody listens there, the supervisor has yet to read the file, or has ended. */
  #wakeSupervisor(): void {
    let pipe: number | undefined;
    try {
      pipe = openSync(this.folder.file('more.pipe'), constants.O_WRONLY | constants.O_NONBLOCK);
      writeSync(pipe, '\n');
    } catch (error) {
      if (!hasErrno(error, 'ENOENT', 'ENXIO', 'EAGAIN', 'EPIPE')) throw error;
    } finally {
      if (pipe !== undefined) closeSync(pipe);
    }
  }

  get #file(): string {
    return this.folder.file('input');
  }

  #markerOf(id: string): string {
    return `${this.folder.marker}.${id}`;
  }
}
