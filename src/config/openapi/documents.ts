import { stat } from 'node:fs/promises';
import type { HttpTarget } from '../../shared/network/targets.js';
import type { OfferedTools } from '../../shared/tools.js';
import type { DocumentTools } from './operations.js';
import { readOpenApiTools } from './read-tools.js';

interface Loaded {
  document: Promise<DocumentTools>;
  startedAtMs: number;
}

/** File times come from a coarse clock, so a change just after a read can look slightly older than the read. */
const CLOCK_MARGIN_MS = 20;

async function isCurrent({ document, startedAtMs }: Loaded): Promise<boolean> {
  const { files } = await document;
  const found = await Promise.all(files.map((file) => stat(file)));
  return found.every(({ ctimeMs }) => ctimeMs < startedAtMs - CLOCK_MARGIN_MS);
}

/** Reads each target's OpenAPI document on first use, and again when one of its files has changed. */
export class OpenApiDocuments {
  readonly #loaded = new WeakMap<HttpTarget, Loaded>();

  async toolsOf(target: HttpTarget): Promise<OfferedTools> {
    const loaded = this.#loaded.get(target);
    // After a failed read or a missing file, read again, which gives the error.
    if (loaded && (await isCurrent(loaded).catch(() => false))) return loaded.document;
    const startedAtMs = Date.now();
    const document = readOpenApiTools(String(target.openapi), target);
    this.#loaded.set(target, { document, startedAtMs });
    return document;
  }
}
