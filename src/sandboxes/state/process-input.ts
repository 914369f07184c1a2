import { existsSync, readlinkSync, rmSync, statSync, symlinkSync, writeFileSync } from 'node:fs';
import { appendFile } from 'node:fs/promises';
import { dirname } from 'node:path';
import { hasErrno } from '../../shared/errors.js';
import { syncToDisk } from '../../stores/private-file.js';
import type { Input, InputProgress } from '../input.js';
import type { ProcessSpec } from '../process-spec.js';
import type { ProcessFolder } from './process-folder.js';

/**
 * Ctrl-D ends a terminal's input only at the start of a line. In the middle of a line it only flushes the
 * line, so it is sent twice.
 */
const CTRL_D = '\x04';

/** The file `input` of one process, which is passed to stdin as it grows. Appends must not overlap. */
export class ProcessInput {
  constructor(private readonly folder: ProcessFolder) {}

  async create({ terminal, stdin, takesInput }: ProcessSpec): Promise<void> {
    writeFileSync(this.#file, '', { mode: 0o600 });
    if (terminal) writeFileSync(this.folder.file('terminal'), '');
    await this.append({ content: stdin, eof: !takesInput });
  }

  get bytes(): number {
    return statSync(this.#file).size;
  }

  get isClosed(): boolean {
    return existsSync(this.folder.file('input.closed'));
  }

  /**
   * How much of the input with this id has been written. Each input leaves a marker, a symlink that holds the
   * file's size before and after that input. If the file is gone, the input counts as written, since the
   * process may have read it.
   */
  progressOf(id: string): InputProgress {
    try {
      const [start = 0, end = 0] = readlinkSync(this.#markerOf(id)).split('-').map(Number);
      const size = statSync(this.#file, { throwIfNoEntry: false })?.size ?? end;
      return size >= end ? 'all' : size > start ? 'part' : 'none';
    } catch (error) {
      if (hasErrno(error, 'ENOENT')) return 'none';
      throw error;
    }
  }

  async append({ id, content, eof }: Input): Promise<void> {
    // Open the content first, so that an artifact store outage leaves no marker.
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
  }

  get #file(): string {
    return this.folder.file('input');
  }

  #markerOf(id: string): string {
    return `${this.folder.marker}.${id}`;
  }
}
