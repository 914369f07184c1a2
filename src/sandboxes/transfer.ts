import { addAbortSignal, Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { pack } from 'tar-stream';
import { parentsOf } from '../shared/fields.js';
import type { Content } from './content.js';
import type { Sandbox } from './provider.js';
import { hasRoot, UNPACK_CONFINED } from './root.js';
import { SANDBOX_UID } from './sandbox-spec.js';
import { printedBy, type ToolRun } from './tool-run.js';

// Files move as tar streams that are packed and unpacked inside the sandbox. The host therefore never follows a path
// that a workload controls, and needs no filesystem in common with the sandbox.

const UNPACK = 'tar -x -o -p -f -';

export interface FileToPack extends Content {
  mode?: number;
}

/** Packs files, keyed by path, into a tar stream. */
export function packFiles(files: Record<string, FileToPack>): Readable {
  const archive = pack();
  const fill = async (): Promise<void> => {
    for (const [name, { bytes, open, mode = 0o644 }] of Object.entries(files)) {
      await pipeline(await open(), archive.entry({ name, size: bytes, mode }));
    }
    archive.finalize();
  };
  fill().catch((error) => archive.destroy(error));
  return Readable.from(archive, { objectMode: false });
}

/** Unpacks a tar stream into a folder, by default the workspace. */
export async function importTar(
  { provider, id }: Sandbox,
  tar: Readable,
  path = '.',
  unpack = UNPACK,
): Promise<void> {
  // Override permissions, because BusyBox's tar sets a read-only folder's mode before it fills the folder. On
  // Docker that runs tar as root, so the files are then given to the sandbox's user.
  const script = `cd "$1" && ${unpack} && { [ "$(id -u)" != 0 ] || chown -Rh ${SANDBOX_UID}:${SANDBOX_UID} .; }`;
  const job = { kind: 'unpack', folder: path } as const;
  await drain(await provider.tool(id, { script, args: [path], stdin: tar, overridePermissions: true, job }));
}

/** A file name with one character for each byte, since names need not be valid UTF-8. */
export type RawName = string;
export const RAW = 'latin1';

/** Packs exactly these entries, without following links or entering folders. An unreadable entry is left out. */
export function exportEntries({ provider, id }: Sandbox, names: RawName[]): Promise<ToolRun> {
  // --no-unquote keeps GNU tar from reading a backslash in a name as an escape. Exit code 123 from xargs
  // means that tar could not read an entry, and counts as success.
  const script = 'TAR_OPTIONS=--no-unquote xargs -0 tar -c -f - --no-recursion || [ $? = 123 ]';
  const job = { kind: 'pack', folder: '.' } as const;
  return provider.tool(id, { script, stdin: nameList(names, RAW), overridePermissions: true, job });
}

export interface Listing {
  /** Everything but folders, relative to the workspace. */
  names: RawName[];
  /** Roots that could not be walked to the end. */
  incomplete: RawName[];
}

/** Lists the files at or below these top-level names. Links are not followed. */
export async function listFiles({ provider, id }: Sandbox, roots: string[]): Promise<Listing> {
  const script = `for root do
    if [ -e "$root" ] || [ -L "$root" ]; then
      find "$root" ! -type d -print0 || { [ $? = 1 ] && printf '!%s\\0' "$root"; } || exit
    fi
  done`;
  const args = roots.map((root) => (root === '.' ? root : `./${root}`));
  const { stdout, finished } = await provider.tool(id, { script, args, overridePermissions: true });
  const lines = (await printedBy(stdout)).toString(RAW).split('\0');
  await finished;
  const after = (prefix: string): RawName[] =>
    lines.filter((line) => line.startsWith(prefix)).map((line) => line.slice(prefix.length));
  return { names: after('./'), incomplete: after('!') };
}

function nameList(names: string[], encoding: BufferEncoding): Readable {
  return Readable.from([Buffer.from(names.map((name) => `./${name}\0`).join(''), encoding)]);
}

/** Copies the content of a folder to the same path in another sandbox. */
export async function copyFolder(
  from: Sandbox,
  to: Sandbox,
  path: string,
  signal: AbortSignal,
): Promise<void> {
  const source = await from.provider.tool(from.id, {
    script: 'cd "$1" && exec tar -c -f - .',
    args: [path],
    overridePermissions: true,
    job: { kind: 'pack', folder: path },
  });
  await importTar(to, addAbortSignal(signal, source.stdout), path, hasRoot(from) ? UNPACK_CONFINED : UNPACK);
  await source.finished;
}

/** Writes files after removing whatever is at their paths, so that a link left there cannot redirect a write. */
export async function overwriteFiles(sandbox: Sandbox, files: Record<string, FileToPack>): Promise<void> {
  const paths = Object.keys(files);
  const parents = [...new Set(paths.flatMap(parentsOf))];
  const forEach = async (names: string[], step: string): Promise<void> => {
    if (names.length === 0) return;
    const stdin = nameList(names, 'utf8');
    const script = 'exec xargs -0 sh -ec "for path do $1; done" sh';
    await drain(
      await sandbox.provider.tool(sandbox.id, {
        script,
        args: [step],
        stdin,
        overridePermissions: true,
        job: { kind: 'remove' },
      }),
    );
  };
  await forEach(parents, 'if [ -L "$path" ] || [ ! -d "$path" ]; then rm -f "$path"; fi');
  await forEach(paths, 'rm -rf "$path"');
  await importTar(sandbox, packFiles(files));
}

/** Discards a tool's output, and waits for the tool to finish. */
export async function drain({ stdout, finished }: ToolRun): Promise<void> {
  stdout.resume();
  await finished;
}
