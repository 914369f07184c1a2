import { once } from 'node:events';
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { extract } from 'tar-stream';
import { z } from 'zod';
import { quote } from '../channels/command-fields.js';
import { contentOf } from '../sandboxes/content.js';
import type { SandboxHost } from '../sandboxes/sandbox-host.js';
import type { Tools } from '../sandboxes/tool-run.js';
import { drain, packFiles, RAW, type RawName } from '../sandboxes/transfer.js';
import type { Artifact } from '../shared/artifact.js';
import { hasCode, hasErrno, messageOf, WritError } from '../shared/errors.js';
import { SANDBOX_HOME } from '../shared/fields.js';
import { MiB } from '../shared/limits.js';
import type { Manifest } from '../shared/record.js';
import type { Artifacts } from '../stores/artifacts/artifacts.js';

// A snapshot is a plain tar. Its first entry is LABEL, and the folders that the label lists follow.

const LABEL = 'writ-snapshot.json';
const VERSION = 1;
const BLOCK_BYTES = 512;
const LONGEST_LABEL_BYTES = MiB;
const NAMES_PER_TOUCH = 200;
/** A running process may remove a file under tar. */
const TRIES = 3;
/** A large snapshot leaves this much of the host's disk to the ledger and to other sandboxes. */
const LEFT_FREE_BYTES = 16 * MiB;

/** GNU tar exits 1 for a file that changed as it was read. A folder that is gone has nothing to save. */
const PACK = `[ -d "$1" ] || exit 0; cd "$1" && shift || exit
tar -c -f - "$@" || { [ $? = 1 ] && tar --version 2>&1 | grep -q GNU; }`;
const UNPACK = 'cd "$1" && shift && exec tar -x -p --numeric-owner -f - "$@"';

const labelSchema = z.object({
  roots: z.array(z.string().regex(/^[\w./]+$/)),
  manifest: z
    .looseObject({ mounts: z.array(z.object({ path: z.string(), writable: z.boolean() })) })
    .optional(),
});

export interface Label {
  /** Relative to the folder that it is restored to. */
  roots: string[];
  /** Of the sandbox that it was taken from. */
  manifest?: Manifest;
}

export interface Place {
  artifacts: Artifacts;
  host: Pick<SandboxHost, 'freeBytes'>;
  tenant: string;
  tools: Tools;
  /** Default: the root. */
  folder?: string;
  diskMb: number;
}

export const rootsOf = (paths: string[]): string[] => paths.map((path) => path.slice(1));

/** `name` tells apart two snapshots of equal content. It throws `host_disk_full` if a later try may find room. */
export async function takeSnapshot(place: Place, label: Label, name: string): Promise<Artifact> {
  const { artifacts, tenant, tools, folder = '/' } = place;
  async function* content(): AsyncGenerator<Buffer> {
    const labelled = await buffer(
      packFiles({ [LABEL]: contentOf(JSON.stringify({ version: VERSION, ...label })) }),
    );
    // Less the two blocks that would end the archive.
    yield labelled.subarray(0, -2 * BLOCK_BYTES);
    const { stdout, finished } = await tools({
      script: PACK,
      args: [folder, ...exclusionsOf(label), ...label.roots],
      overridePermissions: true,
    });
    let bytes = 0;
    for await (const chunk of withinDisk(stdout, place, label.manifest?.sharedBytes)) {
      bytes += chunk.length;
      if (bytes > LEFT_FREE_BYTES && place.host.freeBytes < LEFT_FREE_BYTES) throw noRoomFor(name);
      yield chunk;
    }
    await finished;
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

const noRoomFor = (name: string): WritError =>
  new WritError('host_disk_full', `The host's disk has no room for the ${name}. Free some space.`);

/** A tool of the host that is shown below /tmp or the home is not the sandbox's own. */
function exclusionsOf({ manifest }: Label): string[] {
  const shown = manifest?.mounts.filter(({ writable }) => !writable) ?? [];
  const tops = shown.flatMap(({ path }) => new RegExp(`^(${SANDBOX_HOME}|/tmp)/[^/]+`).exec(path)?.[0] ?? []);
  return rootsOf([...new Set(tops)]).map((path) => `--exclude=${path}`);
}

/** A sparse file can claim terabytes. Twice the disk leaves room for tar's own blocks. */
async function* withinDisk(
  source: AsyncIterable<Buffer>,
  { diskMb }: Place,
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
  /** Where its folders begin. */
  offset: number;
}

export async function readSnapshot(
  { artifacts, tenant }: Pick<Place, 'artifacts' | 'tenant'>,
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
      if (version !== VERSION)
        throw new WritError(
          'state_incompatible',
          `${uri} has format ${version}, and this Writ reads ${VERSION}. Upgrade Writ.`,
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

/** Restores those of its folders that are `wanted`; by default, all. */
export async function restoreSnapshot(
  place: Place,
  { artifact, offset, roots: all }: Snapshot,
  wanted = all,
): Promise<void> {
  const { artifacts, tenant, tools, folder = '/' } = place;
  const roots = all.filter((root) => wanted.includes(root));
  if (offset >= artifact.bytes || roots.length === 0) return;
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
  async function* noted(): AsyncGenerator<Buffer> {
    let labelLeft = offset;
    // Read from its first byte, because only then can the store's copy be checked against its hash.
    for await (const read of withinDisk(await artifacts.open(tenant, artifact), place)) {
      const chunk = read.subarray(labelLeft);
      labelLeft = Math.max(0, labelLeft - read.length);
      if (chunk.length === 0) continue;
      if (!headers.write(chunk)) await once(headers, 'drain');
      yield chunk;
    }
    headers.end(undefined);
    await parsed;
  }
  const privileged = { overridePermissions: true, args: [folder, ...roots] };
  await drain(await tools({ ...privileged, script: UNPACK, stdin: Readable.from(noted()) }));
  // BusyBox's tar loses the times of folders and links.
  const script = 'cd "$1" && exec sh -e';
  await drain(await tools({ ...privileged, script, stdin: Readable.from(touching(times)) }));
}

function* touching(times: Map<number, RawName[]>): Generator<Buffer> {
  for (const [seconds, names] of times) {
    for (let at = 0; at < names.length; at += NAMES_PER_TOUCH) {
      const words = names.slice(at, at + NAMES_PER_TOUCH).map((name) => quote(`./${name}`));
      yield Buffer.from(`touch -c -h -d @${seconds} ${words.join(' ')}\n`, RAW);
    }
  }
}
