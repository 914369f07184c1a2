import { posix } from 'node:path';
import { applyDiff, type Editor, type ToolOutputImage } from '@openai/agents';
import {
  type ExecCommandArgs,
  type ListDirectoryArgs,
  Manifest,
  type MaterializeEntryArgs,
  type ReadFileArgs,
  type SandboxDirectoryEntry,
  type SandboxSession,
  type SandboxSessionState,
  SandboxWorkspaceReadNotFoundError,
  type ViewImageArgs,
  type WriteStdinArgs,
} from '@openai/agents/sandbox';
import { fileTypeFromBuffer } from 'file-type';
import { hasCode, WritError } from '../../../shared/errors.js';
import type { Environment } from '../../environment.js';
import { resultOf } from '../../execute.js';
import type { Writ } from '../../writ.js';
import { Command } from './command.js';
import { assertSupported, materialize, ROOT, unsupported } from './entries.js';

const MAX_IMAGE_BYTES = 10 * 2 ** 20;
const MOVE = 'mkdir -p -- "$(dirname -- "$2")" && { [ "$1" -ef "$2" ] || mv -- "$1" "$2"; }';

export interface WritSessionState extends SandboxSessionState {
  environmentId: string;
}

function assertOneUser(runAs?: string): void {
  if (runAs) throw unsupported('runAs');
}

export class WritSandboxSession implements SandboxSession<WritSessionState> {
  readonly #commands = new Map<number, Command>();
  #lastSessionId = 0;

  constructor(
    private readonly writ: Writ,
    /** The Writ environment, for features that the Agents SDK has no API for, such as evidence checks. */
    readonly environment: Environment,
    public state: WritSessionState,
  ) {}

  supportsPty(): boolean {
    return true;
  }

  async execCommand(args: ExecCommandArgs): Promise<string> {
    assertOneUser(args.runAs);
    const sessionId = ++this.#lastSessionId;
    this.#commands.set(
      sessionId,
      new Command(this.writ, this.environment, sessionId, args, this.state.environment),
    );
    return this.writeStdin({ ...args, sessionId, yieldTimeMs: args.yieldTimeMs ?? 10_000 });
  }

  async writeStdin({
    sessionId,
    chars,
    yieldTimeMs = 250,
    maxOutputTokens,
  }: WriteStdinArgs): Promise<string> {
    const command = this.#commands.get(sessionId);
    if (!command) return `No command runs with session ID ${sessionId}.`;
    const refusal = chars && (await command.writeInput(chars));
    if (refusal) return refusal;
    const text = await command.poll(yieldTimeMs, maxOutputTokens);
    if (command.isOver) this.#commands.delete(sessionId);
    return text;
  }

  createEditor(runAs?: string): Editor {
    assertOneUser(runAs);
    const { files } = this.environment;
    return {
      createFile: async ({ path, diff }) => {
        if (await this.pathExists(path))
          throw new WritError('name_taken', `${path} exists. Update it instead.`);
        await files.write(path, applyDiff('', diff, 'create'));
      },
      updateFile: async ({ path, diff, moveTo }) => {
        await files.write(path, applyDiff(await files.read(path), diff));
        if (moveTo) resultOf(await this.environment.run(['sh', '-c', MOVE, 'sh', path, moveTo]));
      },
      deleteFile: async ({ path }) => void resultOf(await this.environment.run(['rm', '--', path])),
    };
  }

  async readFile({ path, maxBytes, runAs }: ReadFileArgs): Promise<Uint8Array> {
    assertOneUser(runAs);
    const bytes = await this.environment.files.readBytes(path).catch((error) => {
      throw hasCode(error, 'not_found') ? new SandboxWorkspaceReadNotFoundError(error.message) : error;
    });
    return bytes.subarray(0, maxBytes);
  }

  async viewImage(args: ViewImageArgs): Promise<ToolOutputImage> {
    const isSmall = ((await this.environment.files.stat(args.path))?.bytes ?? 0) <= MAX_IMAGE_BYTES;
    const data = isSmall ? await this.readFile(args) : new Uint8Array();
    const mediaType = (await fileTypeFromBuffer(data))?.mime;
    if (mediaType?.startsWith('image/'))
      return { type: 'image', image: { data: new Uint8Array(data), mediaType } };
    throw new WritError(
      'file_error',
      `${args.path} is no bitmap of at most 10 MiB. Convert it to a smaller PNG.`,
    );
  }

  async listDir({ path }: ListDirectoryArgs): Promise<SandboxDirectoryEntry[]> {
    return (await this.environment.files.list(path)).map(({ name, type }) => ({
      name,
      path: posix.relative(ROOT, posix.resolve(ROOT, path, name)),
      type: type === 'file' ? 'file' : type === 'directory' ? 'dir' : 'other',
    }));
  }

  async pathExists(path: string): Promise<boolean> {
    return (await this.environment.files.stat(path)) !== undefined;
  }

  async directoryExists(path: string): Promise<boolean> {
    return (await this.environment.files.stat(path))?.type === 'directory';
  }

  materializeEntry({ path, entry, runAs }: MaterializeEntryArgs): Promise<void> {
    return this.applyManifest(
      new Manifest({ entries: { [posix.relative(ROOT, posix.resolve(ROOT, path))]: entry } }),
      runAs,
    );
  }

  async applyManifest(manifest: Manifest, runAs?: string): Promise<void> {
    assertOneUser(runAs);
    assertSupported(manifest);
    this.state.environment = { ...this.state.environment, ...(await manifest.resolveEnvironment()) };
    for (const { absolutePath, entry } of manifest.iterEntries())
      await materialize(this.writ, this.environment, absolutePath, entry);
  }

  async close(): Promise<void> {
    await this.environment.close();
  }
}
