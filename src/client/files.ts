import type { Payloads } from '../request/drafts.js';
import { WritError } from '../shared/errors.js';
import type { ActionOptions, Executor } from './execute.js';
import { resultOf } from './execute.js';
import type { FileFacts, ObservationOf } from './results.js';

/** Longer text goes to the artifact store, and so stays out of the ledger. */
const INLINE_CHARACTERS = 256 * 1024;

type Result = NonNullable<ObservationOf<'files'>['result']>;

const bytesOf = (given: string | Uint8Array): Uint8Array =>
  typeof given === 'string' ? new TextEncoder().encode(given) : given;

function inline(given: string | Uint8Array): { text: string } | { base64: string } {
  if (typeof given === 'string') return { text: given };
  // Without Buffer, since the SDK runs wherever fetch does.
  return { base64: btoa(Array.from(given, (byte) => String.fromCharCode(byte)).join('')) };
}

/** An environment's files. Paths start at its workspace. */
export class Files {
  constructor(
    private readonly writ: Executor,
    private readonly act: (
      payload: Payloads['files'],
      options?: ActionOptions,
    ) => Promise<ObservationOf<'files'>>,
  ) {}

  /** The whole file, however long. */
  async read(path: string, options?: ActionOptions): Promise<string> {
    return new TextDecoder('utf-8', { ignoreBOM: true }).decode(await this.readBytes(path, options));
  }

  async readBytes(path: string, options?: ActionOptions): Promise<Uint8Array> {
    const { uri } = await this.#existing({ op: 'read', path }, options);
    return uri ? this.writ.readArtifact(uri) : new Uint8Array();
  }

  async write(
    path: string,
    given: string | Uint8Array,
    { mode, ...options }: ActionOptions & { mode?: string } = {},
  ): Promise<void> {
    // An upload has a new URI each time, which would make a repeat under one operationId a different request.
    const isInline = given.length <= INLINE_CHARACTERS || options.operationId !== undefined;
    const content = isInline ? inline(given) : { uri: await this.writ.api.upload(bytesOf(given)) };
    resultOf(await this.act({ op: 'write', path, content: { ...content, mode } }, options));
  }

  /** Takes a unified diff of the one file. */
  async patch(path: string, diff: string, options?: ActionOptions): Promise<void> {
    resultOf(await this.act({ op: 'patch', path, content: diff }, options));
  }

  /** Undefined if it is not there. */
  async stat(path: string, options?: ActionOptions): Promise<(FileFacts & { sha256?: string }) | undefined> {
    const { exists, ...facts } = resultOf(await this.act({ op: 'stat', path }, options));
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
    resultOf(await this.act({ op: 'remove', path }, options));
  }

  async #existing(payload: Payloads['files'], options?: ActionOptions): Promise<Result> {
    const result = resultOf(await this.act(payload, options));
    if (result.exists) return result;
    throw new WritError('not_found', `There is no ${payload.path} in the environment. Check the path.`);
  }
}
