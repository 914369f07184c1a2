import type { Readable } from 'node:stream';

/** Stores bytes by key. A key derives from the content's hash, so its content never changes. */
export interface BlobStore {
  /** Resolves once the bytes are durable. The file must not change afterwards. */
  put(key: string, file: string): Promise<void>;
  /** Undefined if the store answers that it has no such key. */
  get(key: string, offset: number): Promise<Readable | undefined>;
  /** Succeeds also if the key does not exist. */
  remove(key: string): Promise<void>;
  /** Removes every key that starts with the prefix, which must end in a slash. */
  removeAll(prefix: string): Promise<void>;
}

/** `v1` is the version of this layout. */
export const blobPrefix = (tenant: string): string => `v1/${tenant}/`;

export const blobKey = (tenant: string, sha256: string): string =>
  `${blobPrefix(tenant)}${sha256.slice(0, 2)}/${sha256}`;
