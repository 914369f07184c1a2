import type { Budget } from '../request/environment.js';
import type { Manifest } from '../shared/record.js';
import type { Tools } from './tool-run.js';

/** The user id that a workload has inside its sandbox. */
export const SANDBOX_UID = 1000;

/** What a sandbox is created with. */
export interface SandboxSpec {
  budget: Budget;
  imageRef?: string;
  /** The id of another sandbox, whose loopback interface the new sandbox shares. */
  networkOf?: string;
  /** The manifest's `overlay` says whether the base was used. If not, the caller copies the files in. */
  base?: Base;
}

/** Initial files that many sandboxes have in common, and that a provider may keep a single copy of. */
export interface Base {
  /** Equal names mean equal contents. */
  name: string;
  /** Writes the files into a workspace and a home folder. */
  fill(tools: Tools): Promise<void>;
}

/** A path inside the sandbox, and whether a workload may write there. */
export type Mount = Manifest['mounts'][number];

/** For a call that may be slow, such as one that pulls an image. */
export interface ProgressOptions {
  signal?: AbortSignal;
  progress?(message: string): void;
}
