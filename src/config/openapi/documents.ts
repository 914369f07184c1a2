import { stat } from 'node:fs/promises';
import type { OfferedTools } from '../../shared/tools.js';

/** Reads OpenAPI documents on first use, and again when a file has changed. */
export class OpenApiDocuments {
  readonly #loaded = new Map<string, { version: string; tools: Promise<OfferedTools> }>();

  async toolsIn(path: string): Promise<OfferedTools> {
    // If the file is missing, reading it gives the error.
    const file = await stat(path).catch(() => undefined);
    const version = `${file?.ino} ${file?.size} ${file?.ctimeMs}`;
    const loaded = this.#loaded.get(path);
    if (loaded?.version === version) return loaded.tools;
    const tools = import('./read-tools.js').then(({ readOpenApiTools }) => readOpenApiTools(path));
    this.#loaded.set(path, { version, tools });
    // Forget a failure, since its cause may be in another file that this one refers to.
    tools.catch(() => this.#loaded.delete(path));
    return tools;
  }
}
