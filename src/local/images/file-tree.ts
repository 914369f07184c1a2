import { constants } from 'node:fs';
import { pipeline } from 'node:stream/promises';
import { extract, type Header, pack } from 'tar-stream';
import { hasCode, messageOf, WritError } from '../../shared/errors.js';
import { oneLine } from '../../shared/text.js';
import type { Bytes } from './programs.js';
import type { Extent, Spool } from './spool.js';

const MAX_GIB = 32;
const MAX_ENTRIES = 1_000_000;
const MAX_SYMLINKS = 40;
const MAX_PATH_DEPTH = 200;
const MAX_NAME_BYTES = 255;
/** Linux allows 4096, from which the build's own folder takes a few. */
const MAX_PATH_BYTES = 4000;
const LATEST_MTIME_MS = (2 ** 31 - 1) * 1000;
const WHITEOUT = '.wh.';
const OPAQUE_WHITEOUT = '.wh..wh..opq';

interface Attributes {
  mode: number;
  uid: number;
  gid: number;
  mtime: Date;
}
/** `layer` is the last layer that wrote the entry, or wrote below it. */
type Entry = { node: Node; layer: number };
type Folder = Attributes & { type: 'directory'; entries: Map<string, Entry> };
/** Hard links share one node. */
type Node =
  | Folder
  | (Attributes &
      ({ type: 'file'; content: Extent } | { type: 'symlink'; target: string } | { type: 'fifo' }));

const newFolder = (): Folder => ({
  type: 'directory',
  entries: new Map(),
  ...{ mode: 0o755, uid: 0, gid: 0, mtime: new Date(0) },
});

export const badArchive = (why: string): WritError =>
  new WritError(
    'invalid_request',
    `The archive cannot be used: ${why}. Give the file that \`docker save\` or \`skopeo copy … oci-archive:FILE\` writes for one linux/amd64 image (\`docker pull --platform linux/amd64\`).`,
  );

const badEntry = (path: string, why: string): WritError =>
  badArchive(`${JSON.stringify(oneLine(path, 200))} ${why}`);

const tooLarge = (limit: string): WritError =>
  new WritError('request_too_large', `The archive unpacks to more than ${limit}. Use a smaller image.`);

/**
 * A filesystem in memory, made of tar layers by the rules of the OCI image specification. Symbolic links resolve
 * within the tree, as they would in a container.
 */
export class FileTree {
  readonly #root = newFolder();
  #layer = 0;
  #bytes = 0;
  #entries = 0;

  constructor(
    private readonly spool: Spool,
    private readonly signal: AbortSignal,
  ) {}

  /** Applies an uncompressed tar on top of the earlier ones. `what` names the tar in errors. */
  async addLayer(tar: Bytes, what: string): Promise<void> {
    this.#layer += 1;
    const entries = extract();
    const reading = pipeline(this.#counted(tar), entries as unknown as NodeJS.WritableStream);
    reading.catch(() => {});
    try {
      for await (const entry of entries) {
        await this.#add(entry.header, entry as Bytes);
        entry.resume();
      }
      await reading;
    } catch (error) {
      this.signal.throwIfAborted();
      const isOurs = error instanceof WritError && !hasCode(error, 'image_build_failed');
      if (isOurs || (error as NodeJS.ErrnoException).syscall) throw error;
      throw badArchive(
        `${what} is damaged, or is not a tar (${(error as WritError).problem ?? messageOf(error)})`,
      );
    }
  }

  /** Returns a regular file's size and a way to read it, or undefined. */
  file(path: string): { size: number; read: () => Bytes } | undefined {
    const node = this.#resolve(path.split('/'), false)?.node;
    if (node?.type !== 'file') return undefined;
    return { size: node.content.size, read: () => this.spool.read(node.content) };
  }

  /** Yields the tree as one tar, in which no path passes through a link. */
  async *toTar(): Bytes {
    const tar = pack();
    const firstPaths = new Map<Node, string>();
    const write = async (name: string, node: Node): Promise<void> => {
      const { uid, gid, mtime } = node;
      // tar-stream takes a mode of 0 as absent, and has only 18 bits for an id outside a PAX header.
      const mode = node.mode | constants.S_IFREG;
      const pax = Math.max(uid, gid) >= 2 ** 18 ? { uid: String(uid), gid: String(gid) } : undefined;
      const header = { name, mode, uid, gid, mtime, pax, type: node.type };
      const linkname = firstPaths.get(node);
      if (linkname) return void tar.entry({ ...header, type: 'link', linkname }, '');
      firstPaths.set(node, name);
      if (node.type === 'file') {
        const entry = tar.entry({ ...header, size: node.content.size });
        await pipeline(this.spool.read(node.content), entry as unknown as NodeJS.WritableStream);
      } else tar.entry({ ...header, ...(node.type === 'symlink' && { linkname: node.target }) }, '');
      if (node.type === 'directory')
        for (const [child, entry] of node.entries) await write(`${name}/${child}`, entry.node);
    };
    write('.', this.#root).then(
      () => tar.finalize(),
      (error) => tar.destroy(error),
    );
    yield* tar as Bytes;
  }

  async *#counted(tar: Bytes): Bytes {
    for await (const chunk of tar) {
      this.signal.throwIfAborted();
      this.#bytes += chunk.length;
      this.#checkSize(0);
      yield chunk;
    }
  }

  #checkSize(comingBytes: number): void {
    if (this.#bytes + comingBytes > MAX_GIB * 2 ** 30) throw tooLarge(`${MAX_GIB} GiB`);
  }

  #countEntry(): void {
    if (++this.#entries > MAX_ENTRIES) throw tooLarge(`${MAX_ENTRIES} files`);
  }

  async #add(header: Header, content: Bytes): Promise<void> {
    this.#countEntry();
    const parts = partsOf(header.name);
    const name = parts.pop();
    // Container runtimes also ignore an entry for the root, and the bookkeeping folders of AUFS.
    if (name === undefined || parts.some((part) => part.startsWith(WHITEOUT))) return;
    const isWhiteout = name.startsWith(WHITEOUT);
    const parent = this.#resolve(parts, !isWhiteout, name);
    if (parent?.node.type !== 'directory') {
      if (isWhiteout) return;
      throw badEntry(header.name, 'lies below something that is not a folder');
    }
    const { entries } = parent.node;
    if (isWhiteout) {
      const names = name === OPAQUE_WHITEOUT ? [...entries.keys()] : [name.slice(WHITEOUT.length)];
      return this.#removeLower(parent.node, names);
    }
    const node = await this.#nodeOf(header, content);
    const earlier = entries.get(name)?.node;
    if (node?.type === 'directory' && earlier?.type === 'directory') node.entries = earlier.entries;
    if (node) entries.set(name, { node, layer: this.#layer });
    else entries.delete(name);
  }

  /** Returns undefined for a device, since the guest has a /dev of its own. */
  async #nodeOf(header: Header, content: Bytes): Promise<Node | undefined> {
    const { name, type, linkname, size } = header;
    const pax = (header.pax ?? {}) as Record<string, string>;
    const [uid, gid] = [Number(pax.uid ?? header.uid), Number(pax.gid ?? header.gid)];
    if (![uid, gid].every((id) => Number.isInteger(id) && id >= 0 && id < 2 ** 32 - 1))
      throw badEntry(name, 'has an impossible owner');
    const mtime = new Date(Math.min(Math.max(Number(header.mtime) || 0, 0), LATEST_MTIME_MS));
    const attributes = { mode: header.mode & 0o7777, uid, gid, mtime };
    const isSparse = Object.keys(pax).some((key) => key.startsWith('GNU.sparse.'));
    if ((type === 'file' || type === 'contiguous-file') && !isSparse) {
      this.#checkSize(size);
      return { ...attributes, type: 'file', content: await this.spool.append(content) };
    }
    if (type === 'directory') return { ...newFolder(), ...attributes };
    if (type === 'fifo') return { ...attributes, type };
    if (type === 'character-device' || type === 'block-device') return undefined;
    if (type !== 'symlink' && type !== 'link') throw badEntry(name, 'is sparse, or of an unknown type');
    if (!linkname || Buffer.byteLength(linkname) > MAX_PATH_BYTES)
      throw badEntry(name, 'is a link with an empty or overlong target');
    if (type === 'symlink') return { ...attributes, type, target: linkname };
    const parts = partsOf(linkname);
    const folder = this.#resolve(parts.slice(0, -1), false)?.node;
    const node = folder?.type === 'directory' ? folder.entries.get(String(parts.at(-1)))?.node : undefined;
    if (!node || node.type === 'directory') throw badEntry(name, 'is a hard link to no file of the image');
    return node;
  }

  /** A whiteout hides only what earlier layers wrote, wherever it comes in its own layer. */
  #removeLower(folder: Folder, names: string[]): void {
    for (const name of names) {
      const entry = folder.entries.get(name);
      if (entry?.layer !== this.#layer) folder.entries.delete(name);
      else if (entry.node.type === 'directory') this.#removeLower(entry.node, [...entry.node.entries.keys()]);
    }
  }

  /**
   * Follows a path and its symbolic links. With `isWriting`, makes the missing folders, and checks that `child`
   * would have a path that Linux allows.
   */
  #resolve(parts: string[], isWriting: boolean, child = ''): Entry | undefined {
    const top = { node: this.#root, layer: this.#layer };
    const refuse = (why: string): WritError => badEntry([...parts, child].join('/'), why);
    const pending = [...parts].reverse();
    const trail: { name: string; entry: Entry }[] = [];
    let symlinks = 0;
    for (let name = pending.pop(); name !== undefined; name = pending.pop()) {
      const { node } = trail.at(-1)?.entry ?? top;
      if (node.type !== 'directory') return undefined;
      if (name === '..') trail.pop();
      if (['', '.', '..'].includes(name)) continue;
      if (isWriting && !node.entries.has(name)) {
        this.#countEntry();
        node.entries.set(name, { node: newFolder(), layer: this.#layer });
      }
      const entry = node.entries.get(name);
      if (!entry) return undefined;
      if (entry.node.type !== 'symlink') {
        if (trail.push({ name, entry }) > MAX_PATH_DEPTH) throw refuse('is nested too deeply');
        continue;
      }
      if (++symlinks > MAX_SYMLINKS) throw refuse('passes through a loop of symbolic links');
      if (entry.node.target.startsWith('/')) trail.length = 0;
      pending.push(...entry.node.target.split('/').reverse());
    }
    if (isWriting) {
      const sizes = [...trail.map(({ name }) => name), child].map((name) => Buffer.byteLength(name));
      if (Math.max(...sizes) > MAX_NAME_BYTES || sizes.reduce((a, b) => a + b + 1) > MAX_PATH_BYTES)
        throw refuse('is too long a path');
      for (const { entry } of trail) entry.layer = this.#layer;
    }
    return trail.at(-1)?.entry ?? top;
  }
}

function partsOf(path: string): string[] {
  const parts = path.split('/').filter((part) => part !== '' && part !== '.');
  if (parts.includes('..')) throw badEntry(path, 'has .. in its path');
  if (path.includes('\uFFFD')) throw badEntry(path, 'has a name that is not UTF-8');
  return parts;
}
