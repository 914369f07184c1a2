// Compresses the JSON documents that every operation stores: its ticket, manifest, receipt and audit entries.

import { deflateSync, inflateSync } from 'node:zlib';
import { DICTIONARY } from './compression-dictionary.js';

/** Smaller buffers than zlib's defaults, since each call allocates them and a document is a few kilobytes. */
const OPTIONS = { dictionary: Buffer.from(DICTIONARY), windowBits: 14, memLevel: 5, chunkSize: 2048 };

/** Returns base64 of the zlib format, which names its dictionary and ends with a checksum. */
export const compress = (json: string): string => deflateSync(json, OPTIONS).toString('base64');

/** Whether a stored document is plain JSON, as all were before the format `0019-compression`. */
export const isPlain = (stored: string): boolean => stored.startsWith('{');

export const decompress = (stored: string): string =>
  isPlain(stored) ? stored : inflateSync(Buffer.from(stored, 'base64'), OPTIONS).toString();
