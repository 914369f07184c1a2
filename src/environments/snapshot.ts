import { once } from 'node:events';
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { extract } from 'tar-stream';
import { z } from 'zod';
import { quote } from '../channels/command-fields.js';
import { contentOf } from '../sandboxes/content.js';
import type { SandboxHost } from '../sandboxes/sandbox-host.js';
import type { ToolRunner } from '../sandboxes/tool-run.js';
import { drain, packFiles, RAW, type RawName } from '../sandboxes/transfer.js';
import type { Artifact } from '../shared/artifact.js';
import { hasCode, hasErrno, messageOf, WritError } from '../shared/errors.js';
import { SANDBOX_HOME } from '../shared/fields.js';
import { MiB } from '../shared/limits.js';
import type { Manifest } from '../shared/record.js';
import { withoutEndBlocks } from '../shared/tar-entries.js';
import type { Artifacts } from '../stores/artifacts/artifacts.js';
import {
  findSystemChanges,
  PACK_SYSTEM,
  removeReplaced,
  SYSTEM_ROOT,
  type SystemChanges,
  withBareRoot,
} from './system-changes.js';

// A snapshot is a plain tar. Its first entry is a label in JSON, followed by any system changes, and then by the
// folders that the label lists.

const LABEL = 'writ-snapshot.json';
/** Version 2 adds system changes. A snapshot without any is written as version 1, which older releases can open. */
const VERSIONS = [1, 2];
const BLOCK_BYTES = 512;
const LONGEST_LABEL_BYTES = 16 * MiB;
const NAMES_PER_TOUCH = 200;
/** Packing is retried, because a running process may remove a file while tar reads it. */
const TRIES = 3;
/**
 * A snapshot larger than this fails once the host has less than this free, to leave space for the ledger and
 * other sandboxes.
 */
export const LEFT_FREE_BYTES = 16 * MiB;

/**
 * Packs the folder `$1`, or nothing if it is gone. GNU tar's exit code 1, for a file that changed as it was
 * read, counts as success.
 */
const PACK = `[ -d "$1" ] || exit 0; cd "$1" && shift || exit
tar -c -f - "$@" || { [ $? = 1 ] && tar --version 2>&1 | grep -q GNU; }`;
const UNPACK = 'cd "$1" && shift && exec tar -x -p --numeric-owner -f - "$@"';

const labelSchema = z.object({
  roots: z.array(z.string().regex(/^[\w./]+$/)),
  manifest: z
    .looseObject({ mounts: z.array(z.object({ path: z.string(), writable: z.boolean() })) })
    .optional(),
  memory: z.object({ id: z.string(), isKept: z.boolean() }).optional(),
  system: z.object({ image: z.string(), replaced: z.array(z.string()) }).optional(),
});

/** The JSON header of a snapshot. */
export interface Label {
  /** The saved folders, relative to the folder that the snapshot is restored to. */
  roots: string[];
  /** The manifest of the sandbox that the snapshot was taken from. */
  manifest?: Manifest;
  /**
   * Set if the processes were to be saved too. `id` gives each image a snapshot of its own, even if no file has changed.
   * Without `isKept`, the image is removed once it has been restored.
   */
  memory?: { id: string; isKept: boolean };
}

/** A sandbox that snapshots are taken from or restored to, with the store that holds them. */
export interface SnapshotContext {
  artifacts: Artifacts;
  host: Pick<SandboxHost, 'freeBytes'>;
  tenant: string;
  tools: ToolRunner;
  /** The folder of the sandbox that the snapshot's paths are relative to. The default is the root. */
  folder?: string;
  diskMb: number;
}

/** Turns absolute paths into a label's `roots`: `/workspace` becomes `workspace`. */
export const rootsOf = (paths: string[]): string[] => paths.map((path) => path.slice(1));

/**
 * Saves a snapshot as an artifact. `name`, such as "volume cache", appears in the artifact's path and in
 * errors. Throws `host_disk_full` if a later try may succeed, and `snapshot_failed` if the sandbox's files
 * are the cause.
 */
export async function takeSnapshot(context: SnapshotContext, label: Label, name: string): Promise<Artifact> {
  const { artifacts, tenant, tools, folder = '/' } = context;
  const packed = async function* (script: string, args: string[]): AsyncGenerator<Buffer> {
    const { stdout, finished } = await tools({
      script,
      args,
      overridePermissions: true,
      job: { kind: 'pack', folder },
    });
    yield* withinDisk(stdout, context, label.manifest?.sharedBytes);
    await finished;
  };
  async function* entries(): AsyncGenerator<Buffer> {
    // The system is saved whenever the home is: both hold what was installed.
    const savesSystem = label.roots.includes(SANDBOX_HOME.slice(1));
    const system = savesSystem ? await findSystemChanges(tools, label.manifest) : undefined;
    const text = contentOf(JSON.stringify({ version: system ? 2 : 1, ...label, system }));
    if (text.bytes > LONGEST_LABEL_BYTES) throw new Error('Too many files of the image were changed.');
    yield* withoutEndBlocks(packFiles({ [LABEL]: text }));
    if (system) yield* withoutEndBlocks(packed(PACK_SYSTEM, []));
    yield* packed(PACK, [folder, ...exclusionsOf(label), ...label.roots]);
  }
  async function* content(): AsyncGenerator<Buffer> {
    let bytes = 0;
    for await (const chunk of entries()) {
      bytes += chunk.length;
      if (bytes > LEFT_FREE_BYTES && context.host.freeBytes < LEFT_FREE_BYTES) throw noRoomFor(name);
      yield chunk;
    }
  }
  for (let tries = 1; ; tries++) {
    try {
      return await artifacts.upload(tenant, content(), {
        origin: 'snapshot',
        path: `${name.replace(' ', '-')}.tar`,
      });
    } catch (error) {
      if (hasErrno(error, 'ENOSPC', 'EDQUOT')) throw noRoomFor(name);
      if (hasCode(error, 'store_unavailable', 'sandbox_lost', 'host_disk_full')) throw error;
      if (tries < TRIES && !hasCode(error, 'disk_full')) continue;
      throw new WritError('snapshot_failed', `The ${name} could not be saved: ${messageOf(error)}`);
    }
  }
}

export const noRoomFor = (name: string): WritError =>
  new WritError('host_disk_full', `The host's disk has no room for the ${name}. Free some space.`);

/**
 * Excludes the host's tools that are mounted below /tmp or the home folder, since they are not the sandbox's
 * files.
 */
function exclusionsOf({ manifest }: Label): string[] {
  const shown = manifest?.mounts.filter(({ writable }) => !writable) ?? [];
  const tops = shown.flatMap(({ path }) => new RegExp(`^(${SANDBOX_HOME}|/tmp)/[^/]+`).exec(path)?.[0] ?? []);
  return rootsOf([...new Set(tops)]).map((path) => `--exclude=${path}`);
}

/**
 * Limits a tar stream's size, since a sparse file can expand to terabytes. Twice the disk limit allows for tar's
 * headers.
 */
async function* withinDisk(
  source: AsyncIterable<Buffer>,
  { diskMb }: SnapshotContext,
  sharedBytes = 0,
): AsyncGenerator<Buffer> {
  let bytes = 0;
  for await (const chunk of source) {
    bytes += chunk.length;
    if (bytes > 2 * diskMb * MiB + sharedBytes)
      throw new WritError(
        'disk_full',
        `Its files, counting sparse ones in full, come to more than twice ${diskMb} MB. Remove some, or raise resourceBudget.diskMb.`,
      );
    yield chunk;
  }
}

export interface Snapshot extends Label {
  artifact: Artifact;
  system?: SystemChanges;
  /** The byte at which the folders begin, after the label. */
  offset: number;
}

/** Reads a snapshot's label, without unpacking its files. Throws if the artifact is not a snapshot. */
export async function readSnapshot(
  { artifacts, tenant }: Pick<SnapshotContext, 'artifacts' | 'tenant'>,
  uri: string,
): Promise<Snapshot> {
  const artifact = await artifacts.describe(tenant, uri);
  const stored = await artifacts.open(tenant, artifact);
  const entries = extract();
  stored.on('error', (error) => entries.destroy(error)).pipe(entries);
  try {
    for await (const entry of entries) {
      const { name, size = 0 } = entry.header;
      if (name !== LABEL || size > LONGEST_LABEL_BYTES) break;
      const { version, ...label } = JSON.parse(String(await buffer(entry)));
      if (!VERSIONS.includes(version))
        throw new WritError(
          'state_incompatible',
          `${uri} has format ${version}, and this Writ reads up to ${VERSIONS.at(-1)}. Upgrade Writ.`,
        );
      const offset = BLOCK_BYTES * (1 + Math.ceil(size / BLOCK_BYTES));
      return { ...(labelSchema.parse(label) as Label), artifact, offset };
    }
  } catch (error) {
    if (error instanceof WritError) throw error;
  } finally {
    stored.destroy();
  }
  throw new WritError('provision_failed', `${uri} is not a snapshot. Give a plain tar as workspace.archive.`);
}

/** Restores the snapshot's folders that are in `wanted`, by default all. Its system changes are the folder `SYSTEM_ROOT`. */
export async function restoreSnapshot(
  context: SnapshotContext,
  { artifact, offset, roots: all, system }: Snapshot,
  wanted = all,
): Promise<void> {
  const { artifacts, tenant, tools, folder = '/' } = context;
  const roots = all.filter((root) => wanted.includes(root));
  const restoresSystem = system && wanted.includes(SYSTEM_ROOT);
  if (offset >= artifact.bytes || (roots.length === 0 && !restoresSystem)) return;
  if (restoresSystem) await removeReplaced(tools, system);
  const times = new Map<number, RawName[]>();
  const headers = extract({ filenameEncoding: RAW } as object).on(
    'entry',
    ({ type, name, mtime }, body, next) => {
      const seconds = Math.floor(Number(mtime) / 1000);
      const isWanted = roots.some((root) => name.startsWith(root));
      if (isWanted && (type === 'directory' || type === 'symlink')) {
        const names = times.get(seconds) ?? [];
        names.push(name);
        times.set(seconds, names);
      }
      body.once('end', next).resume();
    },
  );
  const parsed = once(headers, 'finish');
  parsed.catch(() => {});
  async function* content(): AsyncGenerator<Buffer> {
    let labelLeft = offset;
    // Read from the first byte, because only a complete read is checked against the artifact's hash.
    for await (const read of withinDisk(await artifacts.open(tenant, artifact), context)) {
      const chunk = read.subarray(labelLeft);
      labelLeft = Math.max(0, labelLeft - read.length);
      if (chunk.length === 0) continue;
      if (!headers.write(chunk)) await once(headers, 'drain');
      yield chunk;
    }
    headers.end(undefined);
    await parsed;
  }
  const privileged = {
    overridePermissions: true,
    args: [folder, ...roots, ...(restoresSystem ? [SYSTEM_ROOT] : [])],
  };
  const unpack = restoresSystem ? withBareRoot(UNPACK) : UNPACK;
  const job = { kind: 'unpack', folder } as const;
  await drain(await tools({ ...privileged, job, script: unpack, stdin: Readable.from(content()) }));
  // Set the modification times of folders and symlinks again, since BusyBox's tar does not restore them.
  const script = 'cd "$1" && exec sh -e';
  await drain(await tools({ ...privileged, script, stdin: Readable.from(touchCommands(times)) }));
}

function* touchCommands(times: Map<number, RawName[]>): Generator<Buffer> {
  for (const [seconds, names] of times) {
    for (let at = 0; at < names.length; at += NAMES_PER_TOUCH) {
      const words = names.slice(at, at + NAMES_PER_TOUCH).map((name) => quote(`./${name}`));
      yield Buffer.from(`touch -c -h -d @${seconds} ${words.join(' ')}\n`, RAW);
    }
  }
}
