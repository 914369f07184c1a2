import { Readable } from 'node:stream';

/** Bytes of known length that can be read when needed. */
export interface Content {
  bytes: number;
  open(): Promise<Readable>;
}

export function contentOf(data: string | Buffer): Content {
  const bytes = Buffer.from(data);
  return { bytes: bytes.length, open: async () => Readable.from([bytes]) };
}
