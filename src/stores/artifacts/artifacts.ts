import { createHash, randomUUID } from 'node:crypto';
import { createReadStream, createWriteStream, openSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { type Artifact, formatArtifactUri } from '../../shared/artifact.js';
import { messageOf, WritError } from '../../shared/errors.js';
import { sha256 } from '../../shared/fingerprint.js';
import { limits } from '../../shared/limits.js';
import type { KnownSecrets } from '../../shared/secrets/known-secrets.js';
import type { ArtifactIndex } from '../ledger/artifact-index.js';
import { now } from '../ledger/database/tables.js';
import { type BlobStore, blobKey, blobPrefix } from './blob-store.js';
import { checkedAgainst, corrupt } from './checked-read.js';
import { classify } from './classify.js';
import { scan } from './scan.js';
import { runScanner, type ScannerSettings } from './scanner-command.js';

/** Whose artifact this is, and where it came from. */
export interface Provenance extends Pick<Artifact, 'origin' | 'path' | 'mode'> {
  tenant: string;
  /** Absent for an upload, which is then named by its content. */
  operationKey?: string;
}

type ScanResult = Pick<Artifact, 'scan' | 'findings'>;
const UNSCANNED: ScanResult = { scan: 'unscanned', findings: [] };

/**
 * An artifact's URI. `source` is the operation's key, or an upload's hash. An operation's URIs do not depend
 * on the content, so its result can point to bytes that are not saved yet.
 */
export function artifactUri(
  tenant: string,
  source: string,
  origin: Artifact['origin'],
  path: string,
): string {
  return formatArtifactUri(tenant, sha256(JSON.stringify([source, origin, path])).slice(0, 32));
}

/**
 * Hashes and counts bytes as they pass, looks for known secrets, and keeps the part that the scanner will
 * read.
 */
class ContentInspector {
  readonly hash = createHash('sha256');
  readonly head: Buffer[] = [];
  bytes = 0;
  holdsKnownSecret = false;
  #recent: Buffer = Buffer.alloc(0);

  constructor(private readonly knownSecrets?: KnownSecrets) {}

  add(chunk: Buffer): void {
    if (this.knownSecrets && !this.knownSecrets.isEmpty && !this.holdsKnownSecret) {
      const window = Buffer.concat([this.#recent, chunk]);
      this.holdsKnownSecret = this.knownSecrets.mask(window) !== window;
      this.#recent = window.subarray(-this.knownSecrets.margin);
    }
    this.hash.update(chunk);
    if (this.bytes < limits.scannedBytes) this.head.push(chunk);
    this.bytes += chunk.length;
  }
}

/** Hashes, classifies, scans and stores files, and reads them back by URI. */
export class Artifacts {
  constructor(
    private readonly blobs: BlobStore,
    private readonly index: ArtifactIndex,
    private readonly stagingFolder: string,
    private readonly scanner?: ScannerSettings,
  ) {}

  /**
   * Stores the bytes, but does not index them: the caller does that once all of an operation's artifacts are
   * stored. Content that contains one of `knownSecrets` is quarantined.
   */
  async storeStream(
    content: AsyncIterable<Buffer> | Buffer[],
    provenance: Provenance,
    knownSecrets?: KnownSecrets,
  ): Promise<Artifact> {
    const staged = join(this.stagingFolder, randomUUID());
    const digest = new ContentInspector(knownSecrets);
    async function* measured(): AsyncGenerator<Buffer> {
      for await (const chunk of content) {
        digest.add(chunk);
        yield chunk;
      }
    }
    try {
      // Open the file now. The stream opens it lazily, and so could create it after the clean-up below has run.
      const fd = openSync(staged, 'w', 0o600);
      await pipeline(measured, createWriteStream(staged, { fd }));
      return await this.#store(staged, digest, provenance);
    } finally {
      await rm(staged, { force: true });
    }
  }

  /** Like `storeStream`, for a file of Writ's own that no longer changes. */
  async storeFile(file: string, provenance: Provenance): Promise<Artifact> {
    const digest = new ContentInspector();
    for await (const chunk of createReadStream(file)) digest.add(chunk);
    return this.#store(file, digest, provenance);
  }

  /** Stores and indexes bytes that belong to no operation. */
  async upload(
    tenant: string,
    content: AsyncIterable<Buffer> | Buffer[],
    what: Pick<Artifact, 'origin' | 'path'> = { origin: 'upload', path: '' },
    knownSecrets?: KnownSecrets,
  ): Promise<Artifact> {
    const artifact = await this.storeStream(content, { tenant, ...what, mode: '0644' }, knownSecrets);
    await this.index.add(tenant, null, [artifact]);
    return artifact;
  }

  /**
   * Whether a small workspace file would certainly pass its scan. Always false if the operator has a scanner, which
   * sees only files that are being stored.
   */
  async isClean(path: string, content: Buffer, knownSecrets: KnownSecrets): Promise<boolean> {
    if (this.scanner || knownSecrets.mask(content) !== content) return false;
    return (await scan(path, content)).scan === 'clean';
  }

  /** Returns an artifact's metadata. Throws if the artifact does not exist, is quarantined, or is a memory image. */
  async describe(tenant: string, uri: string, { allowQuarantined = false } = {}): Promise<Artifact> {
    const artifact = await this.index.find(tenant, uri);
    if (!artifact) {
      throw new WritError(
        'not_found',
        `Tenant ${tenant} has no artifact ${uri}. Check the URI and the tenant.`,
      );
    }
    // Memory holds whatever its processes ever read, and cannot be scanned or masked.
    if (artifact.origin === 'memory')
      throw new WritError(
        'forbidden',
        `${uri} is a memory image, which only Writ reads. Its files are in ${artifact.path}.`,
      );
    if (artifact.scan === 'quarantined' && !allowQuarantined) {
      throw new WritError(
        'artifact_quarantined',
        `${uri} did not pass its scan (${artifact.findings.join(', ')}). Ask an admin to fetch it.`,
      );
    }
    return artifact;
  }

  async open(tenant: string, artifact: Artifact, offset = 0): Promise<Readable> {
    if (offset >= artifact.bytes) return Readable.from([]);
    const stored = await this.blobs.get(blobKey(tenant, artifact.sha256), offset).catch(throwUnavailable);
    if (!stored) {
      throw new WritError(
        'not_found',
        `The artifact store lacks the bytes of ${artifact.uri}. If the store was changed, copy the old one's content across.`,
      );
    }
    // Report a failure in mid-stream as `store_unavailable` too.
    const content = checkedAgainst(artifact, offset).once('close', () => stored.destroy());
    return stored.on('error', (cause) => content.destroy(unavailable(cause))).pipe(content);
  }

  /** Reads one file from an artifact that holds many. Throws unless the file has the given hash. */
  async readPart(
    tenant: string,
    artifact: Artifact,
    { offset = 0, bytes, sha256: hash }: Pick<Artifact, 'bytes' | 'sha256'> & { offset?: number },
  ): Promise<Buffer> {
    const part = Buffer.alloc(bytes);
    let filled = 0;
    for await (const chunk of await this.open(tenant, artifact, offset)) {
      filled += chunk.copy(part, filled);
      if (filled === bytes) break;
    }
    if (sha256(part) !== hash) throw corrupt(artifact);
    return part;
  }

  removeBytes(tenant: string, hash: string): Promise<void> {
    return this.blobs.remove(blobKey(tenant, hash)).catch(throwUnavailable);
  }

  removeAllBytes(tenant: string): Promise<void> {
    return this.blobs.removeAll(blobPrefix(tenant)).catch(throwUnavailable);
  }

  async #store(file: string, digest: ContentInspector, provenance: Provenance): Promise<Artifact> {
    const { tenant, operationKey, origin, path, mode } = provenance;
    const hash = digest.hash.digest('hex');
    const head = Buffer.concat(digest.head);
    // Only workspace files are scanned. Output is masked instead, and an upload is the caller's own data.
    const isScanned = origin === 'file' || digest.holdsKnownSecret;
    const verdict = isScanned ? await this.#scanFile(file, path, digest, head) : UNSCANNED;
    // Take the time before `put`. The clean-up of expired artifacts may delete a blob with this hash before the
    // artifact is indexed, and the index detects that by comparing the two times.
    const createdAt = now();
    await this.blobs.put(blobKey(tenant, hash), file).catch(throwUnavailable);
    return {
      // The same bytes can pass one scan and fail a later one, and must not keep the earlier verdict's URI.
      uri: artifactUri(tenant, operationKey ?? hash + verdict.findings.join(), origin, path),
      origin,
      path,
      mode,
      sha256: hash,
      bytes: digest.bytes,
      mime: await classify(path, head),
      ...verdict,
      createdAt,
    };
  }

  async #scanFile(file: string, path: string, digest: ContentInspector, head: Buffer): Promise<ScanResult> {
    const linted = digest.bytes <= limits.scannedBytes ? await scan(path, head) : UNSCANNED;
    const findings = [
      ...(digest.holdsKnownSecret ? ['known_secret'] : []),
      ...linted.findings,
      ...(this.scanner ? await runScanner(this.scanner, file) : []),
    ];
    return findings.length > 0 ? { scan: 'quarantined', findings } : linted;
  }
}

function throwUnavailable(cause: unknown): never {
  throw unavailable(cause);
}

function unavailable(cause: unknown): WritError {
  return new WritError(
    'store_unavailable',
    `The artifact store failed (${messageOf(cause)}). Check that it is up and that writ.yaml describes it.`,
    { cause },
  );
}
