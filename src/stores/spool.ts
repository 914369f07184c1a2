import { existsSync, readdirSync } from 'node:fs';
import { mkdir, rm } from 'node:fs/promises';
import { dirname, join } from 'node:path';

/** Holds targets' answers on this host's disk until they are in the artifact store. */
export class Spool {
  constructor(private readonly root: string) {}

  fileOf(operationKey: string, path: string): string {
    return join(this.root, operationKey, path);
  }

  /** Creates the file's folder, and returns the file's path. */
  async prepareFile(operationKey: string, path: string): Promise<string> {
    const file = this.fileOf(operationKey, path);
    await mkdir(dirname(file), { recursive: true, mode: 0o700 });
    return file;
  }

  remove(operationKey: string, path = ''): Promise<void> {
    return rm(this.fileOf(operationKey, path), { recursive: true, force: true });
  }

  operationKeys(): string[] {
    return existsSync(this.root) ? readdirSync(this.root) : [];
  }
}
