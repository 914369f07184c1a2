import type { Payloads } from '../request/drafts.js';
import { WritError } from '../shared/errors.js';
import type { ActionOptions, Executor } from './execute.js';
import { resultOf } from './execute.js';
import type { Downloaded, DownloadOptions, RunFiles, UploadOptions } from './folder-options.js';
import type { FileFacts, ObservationOf, SearchMatch } from './results.js';

/** Longer content is uploaded to the artifact store, which keeps it out of the ledger. */
const INLINE_CHARACTERS = 256 * 1024;
/** The same, for all the files of one `writeMany`. Escaping in JSON cannot take this past the request limit. */
const INLINE_CHARACTERS_IN_ALL = 2 * 1024 * 1024;

type Result = NonNullable<ObservationOf<'files'>['result']>;
type FileData = string | Uint8Array;
type Content = ({ text: string } | { base64: string } | { uri: string }) & { mode?: string };

export interface ReadOptions extends ActionOptions {
  /** The first line to read, counted from 1. Defaults to the first. */
  startLine?: number;
  /** The last line to read. Defaults to the last. */
  endLine?: number;
}

export interface SearchQuery {
  /** A regular expression that a line must match. Without one, the search returns only the files' paths. */
  pattern?: string;
  /** Whether `pattern` is plain text. Defaults to false. */
  literal?: boolean;
  /** Whether to ignore the case of ASCII letters. Defaults to false. */
  ignoreCase?: boolean;
  /** The folder or file to search. Defaults to the workspace. */
  path?: string;
  /** Only files that match this glob are searched. One with no slash matches a name at any depth. */
  glob?: string;
  /** The most matches to return. By default, all are returned. */
  limit?: number;
}

const bytesOf = (data: string | Uint8Array): Uint8Array =>
  typeof data === 'string' ? new TextEncoder().encode(data) : data;

function inline(data: string | Uint8Array): { text: string } | { base64: string } {
  if (typeof data === 'string') return { text: data };
  // Avoid Buffer, so that the SDK runs wherever `fetch` does.
  return { base64: btoa(Array.from(data, (byte) => String.fromCharCode(byte)).join('')) };
}

/** Gives each page after the first an operationId of its own, if the caller chose one. */
function forPage(options: ActionOptions, position: number): ActionOptions {
  const { operationId } = options;
  return operationId && position > 0 ? { ...options, operationId: `${operationId}.${position}` } : options;
}

/** An environment's files. Relative paths start at the workspace. */
export class Files {
  constructor(
    private readonly writ: Executor,
    private readonly execute: RunFiles,
  ) {}

  /** Reads a file as UTF-8, whatever its size: all of it, or a range of lines. */
  async read(path: string, { startLine, endLine, ...options }: ReadOptions = {}): Promise<string> {
    if (startLine === undefined && endLine === undefined)
      return new TextDecoder('utf-8', { ignoreBOM: true }).decode(await this.readBytes(path, options));
    let text = '';
    for (let line: number | undefined = startLine ?? 1; line !== undefined; ) {
      const payload = { op: 'read', path, startLine: line, endLine } as const;
      const page: Result = await this.#existing(payload, forPage(options, text.length));
      if (page.truncated && (page.isLineCut || page.nextLine === undefined))
        throw new WritError('output_limit', `Line ${line} of ${path} is too long. Read the whole file.`);
      text += page.text;
      line = page.nextLine;
    }
    return text;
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
    const content = await this.#contentOf(data, data.length <= INLINE_CHARACTERS, options);
    resultOf(await this.execute({ op: 'write', path, content: { ...content, mode } }, options));
  }

  /** Writes up to 10,000 files of the workspace in one operation. If a path cannot be written, none is. */
  async writeMany(
    files: Record<string, FileData | { data: FileData; mode?: string }>,
    options: ActionOptions = {},
  ): Promise<void> {
    const contents: [string, Content][] = [];
    let room = INLINE_CHARACTERS_IN_ALL;
    for (const [path, given] of Object.entries(files)) {
      const { data, mode } =
        typeof given === 'object' && 'data' in given ? given : { data: given, mode: undefined };
      const isSmall = data.length <= Math.min(room, INLINE_CHARACTERS);
      if (isSmall) room -= data.length;
      contents.push([path, { ...(await this.#contentOf(data, isSmall, options)), mode }]);
    }
    resultOf(await this.execute({ op: 'writeMany', files: Object.fromEntries(contents) }, options));
  }

  /** Replaces exact text, which must occur once unless `replaceAll` is set. Returns the number of replacements. */
  async edit(
    path: string,
    oldText: string,
    newText: string,
    { replaceAll, ...options }: ActionOptions & { replaceAll?: boolean } = {},
  ): Promise<number> {
    const edited = await this.execute({ op: 'edit', path, oldText, newText, replaceAll }, options);
    return Number(resultOf(edited).replacements);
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

  /** Lists a whole folder. Each page of a large folder is an operation. */
  async list(path = '.', options?: ActionOptions): Promise<(FileFacts & { name: string })[]> {
    return this.#allPages({ op: 'list', path }, (page) => page.entries, options);
  }

  /** Finds lines, or files, leaving out `.git`, `node_modules` and what `.gitignore` files ignore. */
  async search(query: SearchQuery, options?: ActionOptions): Promise<SearchMatch[]> {
    return this.#allPages({ op: 'search', path: '.', ...query }, (page) => page.matches, options);
  }

  /** Copies the content of a folder on this machine into the folder `to`, as `--from` would. Needs Node. */
  async upload(localFolder: string, to = '.', options: UploadOptions = {}): Promise<void> {
    const { uploadFolder } = await import('#local-folder');
    await uploadFolder(this.writ.api, this.execute, localFolder, to, options);
  }

  /** Copies the content of the workspace's folder `from` into a folder on this machine. Needs Node. */
  async download(from: string, localFolder: string, options: DownloadOptions = {}): Promise<Downloaded> {
    const { downloadFolder } = await import('#local-folder');
    return downloadFolder(this.writ.api, this.execute, from, localFolder, options);
  }

  async remove(path: string, options?: ActionOptions): Promise<void> {
    resultOf(await this.execute({ op: 'remove', path }, options));
  }

  async #contentOf(data: FileData, isSmall: boolean, { operationId }: ActionOptions): Promise<Content> {
    // If the caller gave an operationId, send the content inline whatever its size. Each upload gets a new
    // URI, so a retry would have the same id but a different request, and would be refused.
    if (isSmall || operationId !== undefined) return inline(data);
    return { uri: await this.writ.api.upload(bytesOf(data)) };
  }

  async #allPages<Item>(
    payload: Extract<Payloads['files'], { op: 'list' | 'search' }>,
    itemsOf: (page: Result) => Item[] | undefined,
    options: ActionOptions = {},
  ): Promise<Item[]> {
    const items: Item[] = [];
    for (;;) {
      const offset = items.length || undefined;
      const limit = payload.limit && payload.limit - items.length;
      const page = await this.#existing({ ...payload, offset, limit }, forPage(options, items.length));
      const found = itemsOf(page) ?? [];
      items.push(...found);
      if (!page.truncated || items.length === payload.limit) return items;
      if (found.length === 0)
        throw new WritError(
          'output_limit',
          `Could not ${payload.op} all of ${payload.path}. Narrow the request, or use a command.`,
        );
    }
  }

  async #existing(payload: Payloads['files'] & { path?: string }, options?: ActionOptions): Promise<Result> {
    const result = resultOf(await this.execute(payload, options));
    if (result.exists) return result;
    throw new WritError('not_found', `There is no ${payload.path} in the environment. Check the path.`);
  }
}
