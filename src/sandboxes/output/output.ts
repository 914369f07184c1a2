import type { Readable } from 'node:stream';
import { KiB } from '../../shared/limits.js';
import type { StreamName, StreamResult } from '../../shared/observation.js';
import { CUT_MARK } from '../../shared/text.js';
import type { Artifacts, Provenance } from '../../stores/artifacts/artifacts.js';

const BEGINNING_BYTES = 64 * KiB;

export interface OutputStats {
  bytes: number;
  /** When the output last changed, in milliseconds since the epoch. */
  modifiedAtMs: number;
  /**
   * Whether secrets were masked in the stored output. This needs a flag, because a later scan would find no
   * secret there.
   */
  isMasked: boolean;
}

export interface ByteRange {
  start: number;
  /** At least 1. Without a length, the range goes to the end. */
  length?: number;
}

/** One stream of output that is kept, and may still grow. */
export interface Output {
  /** Describes the output as it is now. Output that is missing counts as empty. */
  stat(): Promise<OutputStats>;
  /** Streams a range of the output that exists now. The stream does not wait for more. */
  read(range: ByteRange): Promise<Readable>;
  /** Replaces finished output with a masked version of the same length. */
  overwrite(masked: AsyncIterable<Buffer>): Promise<void>;
}

/** Waits while a program neither prints nor ends. It may return early, so call it in a loop that also pauses. */
export type WhileQuiet = () => Promise<void>;

/** The stdout and stderr of one program. */
export interface Outputs {
  output(stream: StreamName): Output;
  /** Without this, a reader of growing output has to poll. */
  watch?(until: AbortSignal): WhileQuiet;
}

/** The store that output is saved in, and what the artifact is recorded as. */
export interface ArtifactDestination {
  artifacts: Artifacts;
  provenance: Provenance;
}

export async function sizeOf(output: Output): Promise<number> {
  return (await output.stat()).bytes;
}

export async function readRange(output: Output, start: number, length: number): Promise<Buffer> {
  if (length === 0) return Buffer.alloc(0);
  const chunks: Buffer[] = await (await output.read({ start, length })).toArray();
  return chunks.length === 1 && chunks[0] ? chunks[0] : Buffer.concat(chunks);
}

/** Returns the first 64 KiB as text. This is enough for the output of Writ's own helper programs. */
export async function beginningOf(output: Output): Promise<string> {
  return String(await readRange(output, 0, Math.min(await sizeOf(output), BEGINNING_BYTES)));
}

export const maskedFlagOf = ({ isMasked }: OutputStats): Pick<StreamResult, 'masked'> =>
  isMasked ? { masked: true } : {};

/** The whole output if it is short, else its head and tail, cut between characters. */
export async function previewOutput(output: Output, previewBytes: number): Promise<StreamResult> {
  const stats = await output.stat();
  const { bytes } = stats;
  if (bytes <= previewBytes)
    return {
      text: String(await readRange(output, 0, bytes)),
      bytes,
      truncated: false,
      ...maskedFlagOf(stats),
    };
  const half = Math.floor(previewBytes / 2);
  const head = String(await readRange(output, 0, half)).replace(/\ufffd$/, '');
  const tail = String(await readRange(output, bytes - half, half)).replace(/^\ufffd{1,3}/, '');
  return { text: head + CUT_MARK + tail, bytes, truncated: true, ...maskedFlagOf(stats) };
}
