import { createRequire } from 'node:module';

const MiB = 1024 * 1024;
const COLLECT_EVERY_BYTES = 3 * MiB;
/** Buffers that outlive two quick collections need a full one, which is run when they have grown by this much. */
const FULL_COLLECTION_BYTES = 4 * MiB;

let collect: ((options?: { type: 'minor' }) => void) | undefined;
let trafficBytes = 0;
/** As of the last full collection. */
let liveBufferBytes = 0;

/** Loaded late, since V8's flags and these modules would slow the agent's start. */
function loadCollector(): NonNullable<typeof collect> {
  const require = createRequire(import.meta.url);
  require('node:v8').setFlagsFromString(
    '--expose-gc --no-concurrent-array-buffer-sweeping --semi-space-growth-factor=1',
  );
  return require('node:vm').runInNewContext('gc');
}

/**
 * Frees the buffers that the agent has passed on. V8 would let 40 MB of them pile up, which count against the
 * container's memory, and could end a sandbox with a small budget.
 */
export function collectAfterTraffic(bytes: number): void {
  trafficBytes += bytes;
  if (trafficBytes < COLLECT_EVERY_BYTES) return;
  trafficBytes = 0;
  collect ??= loadCollector();
  collect({ type: 'minor' });
  if (process.memoryUsage().arrayBuffers < liveBufferBytes + FULL_COLLECTION_BYTES) return;
  collect();
  liveBufferBytes = process.memoryUsage().arrayBuffers;
}
