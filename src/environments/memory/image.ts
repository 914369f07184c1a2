import type { Readable } from 'node:stream';
import { memoryUnavailable } from '../../sandboxes/memory.js';
import type { Artifact } from '../../shared/artifact.js';
import { hasErrno } from '../../shared/errors.js';
import { MiB } from '../../shared/limits.js';
import { artifactUri } from '../../stores/artifacts/artifacts.js';
import type { SavedProcess } from '../../stores/ledger/operations/carried-processes.js';
import type { EnvironmentDependencies } from '../dependencies.js';
import { LEFT_FREE_BYTES, noRoomFor } from '../snapshot.js';

// A memory image is a line of JSON, the header, followed by what the provider saved. It is an artifact with the origin
// `memory`, whose path is the URI of the file snapshot of the same moment.
//
// A hypervisor trusts the memory that it loads. So no request names an image: its URI is derived from its snapshot's, in a
// way that no upload's is, and it is looked up among the tenant's own artifacts.

const VERSION = 1;
const NEWLINE = 0x0a;
const LONGEST_HEADER_BYTES = 16 * MiB;

export interface ImageHeader {
  /** A time at which the processes were frozen. */
  savedAt: string;
  /** Whether the environment stopped with this image, so that its processes have done nothing since. */
  isOfPause: boolean;
  /** The background processes. Interpreters and their like belong to no operation, and are not listed. */
  processes: SavedProcess[];
}

type Store = Pick<EnvironmentDependencies, 'artifacts' | 'ledger' | 'host'>;

export const imageUriOf = (tenant: string, snapshot: string): string =>
  artifactUri(tenant, snapshot, 'memory', snapshot);

/** Stores the image that goes with `snapshot`. */
export async function storeImage(
  { artifacts, ledger, host }: Store,
  { tenant, snapshot }: { tenant: string; snapshot: string },
  header: ImageHeader,
  saved: AsyncIterable<Buffer>,
): Promise<void> {
  async function* content(): AsyncGenerator<Buffer> {
    yield Buffer.from(`${JSON.stringify({ version: VERSION, ...header })}\n`);
    for await (const chunk of saved) {
      if (host.freeBytes < LEFT_FREE_BYTES) throw noRoomFor('memory image');
      yield chunk;
    }
  }
  const stored = await artifacts
    .storeStream(content(), { tenant, origin: 'memory', path: snapshot, mode: '0600' })
    .catch((error) =>
      Promise.reject(hasErrno(error, 'ENOSPC', 'EDQUOT') ? noRoomFor('memory image') : error),
    );
  await ledger.artifacts.add(tenant, null, [{ ...stored, uri: imageUriOf(tenant, snapshot) }]);
}

export interface MemoryImage extends ImageHeader {
  /** Streams what the provider saved. The stream fails, at the latest at its end, if the image is damaged. */
  open(): AsyncIterable<Buffer>;
}

/** Reads the header of the image that goes with `snapshot`. */
export async function readImage(
  { artifacts, ledger }: Store,
  tenant: string,
  snapshot: string,
): Promise<MemoryImage> {
  const artifact = await ledger.artifacts.find(tenant, imageUriOf(tenant, snapshot));
  if (artifact?.origin !== 'memory') throw memoryUnavailable("there is no image of this snapshot's memory");
  const line = await firstLineOf(await artifacts.open(tenant, artifact));
  const { version, ...header } = parseHeader(line, artifact);
  if (version !== VERSION)
    throw memoryUnavailable(`the memory image has format ${version}, and this Writ reads ${VERSION}`);
  return {
    ...header,
    async *open() {
      // Read from the first byte, because only a complete read is checked against the artifact's hash.
      let headerLeft = line.length + 1;
      for await (const chunk of await artifacts.open(tenant, artifact)) {
        if (chunk.length > headerLeft) yield chunk.subarray(headerLeft);
        headerLeft = Math.max(0, headerLeft - chunk.length);
      }
    },
  };
}

async function firstLineOf(content: Readable): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of content) {
    const end = chunk.indexOf(NEWLINE);
    chunks.push(end < 0 ? chunk : chunk.subarray(0, end));
    bytes += chunk.length;
    if (end >= 0 || bytes > LONGEST_HEADER_BYTES) break;
  }
  return Buffer.concat(chunks);
}

function parseHeader(line: Buffer, { uri }: Artifact): ImageHeader & { version: number } {
  try {
    return JSON.parse(String(line));
  } catch (cause) {
    throw memoryUnavailable(`the memory image ${uri} is damaged`, cause);
  }
}
