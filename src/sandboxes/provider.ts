import type { Duplex, Readable } from 'node:stream';
import type { TerminalSize } from '../channels/command-fields.js';
import type { SignalName } from '../channels/process/action.js';
import type { Budget, Isolation } from '../request/environment.js';
import type { StreamName } from '../shared/observation.js';
import type { Manifest, Usage } from '../shared/record.js';

export const SANDBOX_UID = 1000;

export interface Problem {
  /** A blocker makes the provider unusable; a warning makes a limit weaker. */
  severity: 'blocker' | 'warning';
  message: string;
  /** The command, or the step, that mends it. */
  remedy: string;
}

export const blocker = (message: string, remedy: string): Problem => ({
  severity: 'blocker',
  message,
  remedy,
});

export interface Diagnosis {
  /** Absent when there is a blocker. */
  isolation?: Isolation;
  features: 'images'[];
  /** What was found, for `writ doctor`. */
  details: string[];
  problems: Problem[];
}

export interface SandboxSpec {
  budget: Budget;
  imageRef?: string;
  /** The id of a sandbox whose loopback it shares. */
  networkOf?: string;
  /** First contents that many sandboxes have in common. The manifest's `overlay` says whether they were used. */
  base?: Base;
}

export type Tools = (spec: ToolSpec) => Promise<ToolRun>;

export interface Base {
  /** Equal names mean equal contents. */
  name: string;
  /** Puts them into a workspace and a home. */
  fill(tools: Tools): Promise<void>;
}

export type Mount = Manifest['mounts'][number];

export interface ProgressOptions {
  signal?: AbortSignal;
  progress?(message: string): void;
}

/** Bytes of known length that can be read when needed. */
export interface Content {
  bytes: number;
  open(): Promise<Readable>;
}

export type Program =
  /** Run by the image's bash, else its sh. If it `isArgument`, the shell can become its last program. */
  | { command: string; isArgument?: boolean }
  | { argv: string[] }
  /** A POSIX script of Writ's own, run with the provider's utilities: the image may have none. Its PATH is in $writ_path. */
  | { utility: string; args: string[] };

/** What Writ adds to a process's start. */
export interface ProcessSetup {
  /** The request's own variables outrank these. */
  env?: Record<string, string>;
  /** Shown read-only, beside the launcher. */
  files?: Record<string, Content>;
}

export interface ProcessSpec {
  setup?: ProcessSetup;
  program: Program;
  cwd?: string;
  env?: Record<string, string>;
  stdin?: Content;
  /** Without it, it runs until it is killed. */
  timeoutMs?: number;
  /** Less than the sandbox's own. */
  budget?: Pick<Budget, 'cpu' | 'memoryMb' | 'pids'>;
  /** What the program leaves behind runs on. */
  lingers?: boolean;
  /** Its stdin stays open after `stdin`, for `write`. */
  takesInput?: boolean;
  /** It gets a terminal, and all of its output is stdout. */
  terminal?: TerminalSize;
}

export type Written = 'none' | 'part' | 'all';

export interface Input {
  /** An input with an id is written once, ever. */
  id?: string;
  content?: Content;
  /** Nothing follows. A terminal gets Ctrl-D instead, and stays open. */
  eof?: boolean;
}

export type StopReason =
  'cancelled' | 'timeout' | 'out_of_memory' | 'disk_full' | 'output_limit' | 'host_disk_full';

/** Each of these means that no process of the tree is left. */
export type ProcessEnd =
  | { kind: 'exited'; exitCode: number; stoppedFor?: StopReason; usage: Usage }
  | { kind: 'not_started'; reason: string }
  /** Its supervisor died, so what it did and how it ended are not known. */
  | { kind: 'lost' };

export interface Attached {
  /** A file on this host that grows until the process ends. */
  outputFile(stream: StreamName): string;
  /** Aborting only stops the waiting. */
  ended(signal?: AbortSignal): Promise<ProcessEnd>;
  hasEnded(): boolean;
  /** The exit code of a program that has ended while what it left behind runs on. */
  returnedWith(): number | undefined;
  /** The command lines of the tree, less Writ's own. */
  commands(): Promise<string[]>;
  /** Goes to every process of the tree but Writ's own. */
  signal(name: SignalName): Promise<void>;
  /** False if its stdin was closed before, or is closed now for having had as much as the disk holds. */
  write(input: Input): Promise<boolean>;
  resize(size: TerminalSize): Promise<void>;
}

export interface ToolSpec {
  /** A POSIX script, run in the workspace with the provider's utilities. */
  script: string;
  args?: string[];
  stdin?: Readable;
  /** Reads files whatever their permissions, so that a workload cannot hide them. */
  overridePermissions?: boolean;
  /** Runs even in a sandbox that has lost writes, where a tool otherwise fails with `sandbox_lost`. */
  acceptsDamage?: boolean;
}

export interface ToolRun {
  stdout: Readable;
  /** Rejects with the tool's own words when it fails. */
  finished: Promise<void>;
}

export type Accept = (connection: Duplex) => void;

export interface Listener {
  close(): Promise<void>;
}

/**
 * A sandbox is a pod: a workspace, a home and a /tmp over a read-only root, with only loopback.
 * Each process in it has a PID namespace and limits of its own. Everything is addressed by id,
 * so that a new worker can carry on. test/conformance states the behaviour.
 */
export interface SandboxProvider {
  readonly name: string;
  diagnose(): Promise<Diagnosis>;
  /** Gives the existing sandbox if it was created before. */
  create(id: string, spec: SandboxSpec, progressOptions?: ProgressOptions): Promise<Manifest>;
  /** Starts a name at most once, ever. The process outlives the worker. */
  start(id: string, name: string, spec: ProcessSpec): Promise<void>;
  /** Undefined unless the process was started. */
  attach(id: string, name: string): Promise<Attached | undefined>;
  /** True if the process has not started, and now never can. Leaves a started one alone. */
  fence(id: string, name: string): Promise<boolean>;
  /** Fences the process or kills it, and resolves once the whole tree is gone. */
  kill(id: string, name: string): Promise<void>;
  /** Runs a short task of Writ's own inside the boundary. It dies with the worker. */
  tool(id: string, spec: ToolSpec): Promise<ToolRun>;
  /** Hands the worker each connection to a port of the sandbox's loopback. It ends with the worker. */
  listen(id: string, port: number, accept: Accept, progressOptions?: ProgressOptions): Promise<Listener>;
  /** A connection to a port of the sandbox's loopback. It fails with ECONNREFUSED if nothing listens. */
  dial(id: string, port: number): Promise<Duplex>;
  /** Makes each of these paths of the workspace a mount of its own, for every later process. */
  pin(id: string, mounts: Mount[]): Manifest;
  /** How much of this input has been written. The answer outlives the process. */
  written(id: string, name: string, inputId: string): Written;
  /** Those that have been started, and not forgotten. */
  processNames(id: string): string[];
  /** Kills the process, and drops its output and all else but the proof that it started. */
  forget(id: string, name: string): Promise<void>;
  list(): Promise<string[]>;
  /** With its annex. */
  destroy(id: string): Promise<void>;
  /** Drops the proof of starts made before the time, in sandboxes that are gone. */
  forgetStarts(beforeMs: number): Promise<void>;
  /** Hands the sandbox's pending writes to the host. Only for a provider that keeps a filesystem between the two. */
  flush?(id: string): Promise<void>;
  /** Whether the host has failed to store a write that the sandbox was told had succeeded. */
  hasLostWrites?(id: string): boolean;
  /** Removes each base that it keeps, but for those named. */
  forgetBases?(kept: string[]): Promise<void>;
}

export const connectionRefused = (port: number): Error =>
  Object.assign(new Error(`Nothing listens on port ${port} of the sandbox`), { code: 'ECONNREFUSED' });

/** One sandbox of one provider. */
export interface Sandbox {
  provider: SandboxProvider;
  id: string;
}

/** A second sandbox that shares nothing with the first, and lasts as long. A browser runs there. */
export const sidecarOf = ({ provider, id }: Sandbox): Sandbox => ({ provider, id: id + SIDECAR_SUFFIX });
export const SIDECAR_SUFFIX = '-annex';
