import type { Payloads } from '../request/drafts.js';
import { WritError } from '../shared/errors.js';
import type { ActionOptions, Executor } from './execute.js';
import { resultOf } from './execute.js';
import type { FileFacts, ObservationOf } from './results.js';

/** Longer content is uploaded to the artifact store, which keeps it out of the ledger. */
const INLINE_CHARACTERS = 256 * 1024;

type Result = NonNullable<ObservationOf<'files'>['result']>;

const bytesOf = (data: string | Uint8Array): Uint8Array =>
  typeof data === 'string' ? new TextEncoder().encode(data) : data;

function inline(data: string | Uint8Array): { text: string } | { base64: string } {
  if (typeof data === 'string') return { text: data };
  // Avoid Buffer, so that the SDK runs wherever `fetch` does.
  return { base64: btoa(Array.from(data, (byte) => String.fromCharCode(byte)).join('')) };
}

/** An environment's files. Relative paths start at the workspace. */
export class Files {
  constructor(
    private readonly writ: Executor,
    private readonly execute: (
      payload: Payloads['files'],
      options?: ActionOptions,
    ) => Promise<ObservationOf<'files'>>,
  ) {}

  /** Reads a whole file as UTF-8, whatever its size. */
  async read(path: string, options?: ActionOptions): Promise<string> {
    return new TextDecoder('utf-8', { ignoreBOM: true }).decode(await this.readBytes(path, options));
  }

  async readBytes(path: string, options?: ActionOptions): Promise<Uint8Array> {
    const { uri } = await this.#existing({ op: 'read', path }, options);
    return uri ? this.writ.readArtifact(uri) : new Uint8Array();
  }

  async write(
    path: string,
    data: string | Uint8Array,
    { mode, ...options }: ActionOptions & { mode?: string } = {},
  ): Promise<void> {
    // If the caller gave an operationId, send the content inline whatever its size. Each upload gets a new
    // URI, so a retry would have the same id but a different request, and would be refused.
    const isInline = data.length <= INLINE_CHARACTERS || options.operationId !== undefined;
    const content = isInline ? inline(data) : { uri: await this.writ.api.upload(bytesOf(data)) };
    resultOf(await this.execute({ op: 'write', path, content: { ...content, mode } }, options));
  }

  /** Applies a unified diff to one file. */
  async patch(path: string, diff: string, options?: ActionOptions): Promise<void> {
    resultOf(await this.execute({ op: 'patch', path, content: diff }, options));
  }

  /** Describes a file, or returns undefined if it does not exist. */
  async stat(path: string, options?: ActionOptions): Promise<(FileFacts & { sha256?: string }) | undefined> {
    const { exists, ...facts } = resultOf(await this.execute({ op: 'stat', path }, options));
    return exists ? (facts as FileFacts) : undefined;
  }

  async list(path = '.', options?: ActionOptions): Promise<(FileFacts & { name: string })[]> {
    const { entries = [], truncated } = await this.#existing({ op: 'list', path }, options);
    if (!truncated) return entries;
    throw new WritError(
      'output_limit',
      `${path} has more than ${entries.length} entries. List it with a command.`,
    );
  }

  async remove(path: string, options?: ActionOptions): Promise<void> {
    resultOf(await this.execute({ op: 'remove', path }, options));
  }

  async #existing(payload: Payloads['files'], options?: ActionOptions): Promise<Result> {
    const result = resultOf(await this.execute(payload, options));
    if (result.exists) return result;
    throw new WritError('not_found', `There is no ${payload.path} in the environment. Check the path.`);
  }
}
