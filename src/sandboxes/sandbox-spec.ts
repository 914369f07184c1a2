import type { Budget } from '../request/environment.js';
import type { Manifest } from '../shared/record.js';
import type { ToolRunner } from './tool-run.js';

/** The user id that a workload has inside its sandbox. */
export const SANDBOX_UID = 1000;

/** What a sandbox is created with. */
export interface SandboxSpec {
  /** The resource limits, such as CPU, memory and disk. */
  budget: Budget;
  imageRef?: string;
  /** The digest of an image to use if the host still has it, in place of `imageRef`. A provider may ignore this. */
  preferredImage?: string;
  /** The id of another sandbox, whose loopback interface the new sandbox shares. */
  networkOf?: string;
  /** Whether to create a PID namespace that the sandbox's processes can share. A provider may ignore this. */
  sharesPids?: boolean;
  /**
   * Initial files to share with other sandboxes. A provider may ignore this. The manifest that `create`
   * returns has `overlay: true` if the base was used; otherwise the caller must copy the files in.
   */
  base?: Base;
  /**
   * Folders of another sandbox to start from, without ever changing them. As with `base`, a provider may ignore
   * this, and the caller must then copy the folders.
   */
  copyOf?: { id: string; folders: SharedFolder[] };
  /**
   * Streams a `SavedMemory` to start from, for a provider with the feature `memory`. Nothing may be loaded before the
   * stream has ended without an error. If it does not fit this spec or this host, `create` throws `memory_unavailable`.
   */
  memory?: () => AsyncIterable<Buffer>;
}

export type SharedFolder = 'workspace' | 'home';

/** Initial files that many sandboxes have in common, and that a provider may keep a single copy of. */
export interface Base {
  /** The cache key: two bases with the same name must have the same files. */
  name: string;
  /** Writes the files into a workspace and a home folder, by running scripts such as `tar` in a sandbox. */
  fill(tools: ToolRunner): Promise<void>;
}

/** A path inside the sandbox, and whether a workload may write there. */
export type Mount = Manifest['mounts'][number];

/** Cancellation and progress reporting for a call that may be slow, such as one that pulls an image. */
export interface ProgressOptions {
  signal?: AbortSignal;
  progress?(message: string): void;
}
