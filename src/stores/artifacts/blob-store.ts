import type { Readable } from 'node:stream';

/** Holds bytes under a key. A key is made of its content's hash, so it never changes meaning. */
export interface BlobStore {
  /** Resolves once the bytes are durable. The file must not change afterwards. */
  put(key: string, file: string): Promise<void>;
  /** Undefined if the store answers that it has no such key. */
  get(key: string, offset: number): Promise<Readable | undefined>;
  /** It is no error if the key is not there. */
  remove(key: string): Promise<void>;
  /** Every key below a prefix that ends in a slash. */
  removeAll(prefix: string): Promise<void>;
}

/** `v1` is the version of this layout. */
export const blobPrefix = (tenant: string): string => `v1/${tenant}/`;

export const blobKey = (tenant: string, sha256: string): string =>
  `${blobPrefix(tenant)}${sha256.slice(0, 2)}/${sha256}`;
