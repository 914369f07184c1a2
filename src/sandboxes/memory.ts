import { WritError } from '../shared/errors.js';

/** A sandbox's memory, disks and processes at one moment. It waits on the host until it is discarded. */
export interface SavedMemory {
  /** Streams it in the driver's own format. Only the processes named in `kept` survive a restore. */
  read(kept: string[]): AsyncIterable<Buffer>;
  discard(): Promise<void>;
}

/**
 * The calls of a driver that has the feature `memory`. Such a driver also creates a sandbox from `SandboxSpec.memory`.
 * That sandbox is frozen, has its own randomness and the right time, and knows each kept process by its old name.
 */
export interface MemoryCalls {
  /** Suspends every process that is running, until `thaw`. A restart of the worker does not undo this. Tools still run. */
  freeze(id: string): Promise<void>;
  /** Lets the processes run on. It is cheap, and does nothing, if the sandbox is not frozen. */
  thaw(id: string): Promise<void>;
  /** Saves a frozen sandbox. This replaces any earlier `SavedMemory` of the sandbox. */
  saveMemory(id: string): Promise<SavedMemory>;
}

/** `reason` completes "The processes cannot be restored: ". */
export const memoryUnavailable = (reason: string, cause?: unknown): WritError =>
  new WritError('memory_unavailable', `The processes cannot be restored: ${reason}.`, { cause });
