import type { Duplex, Readable } from 'node:stream';
import type { TerminalSize } from '../channels/command-fields.js';
import type { SignalName } from '../channels/process/action.js';
import type { Artifact } from '../shared/artifact.js';
import type { StreamName } from '../shared/observation.js';
import type { Manifest } from '../shared/record.js';
import type { Accept, Listener, NetworkHandler, NetworkListener } from './connections.js';
import type { Diagnosis } from './diagnosis.js';
import type { Input, InputProgress, InputStats } from './input.js';
import type { MemoryCalls } from './memory.js';
import type { ArtifactDestination, ByteRange, OutputStats, WhileQuiet } from './output/output.js';
import type { ProcessSpec } from './process-spec.js';
import type { CancelMark, ProcessEnd, ProcessState } from './process-state.js';
import type { Mount, ProgressOptions, SandboxSpec } from './sandbox-spec.js';
import type { ToolRun, ToolSpec } from './tool-run.js';

/**
 * What sets a provider apart, on every machine. Hosts report these names to the ledger.
 *
 * - `images`: a sandbox runs an image, and a request may name one.
 * - `sharedPids`: all the processes of a sandbox are in one PID namespace, so no action can be set apart.
 * - `root`: a workload can become root in its sandbox, and so can change what that sandbox reports.
 * - `memory`: a sandbox can be saved and copied with its running processes. The driver has the `MemoryCalls`.
 */
export type ProviderFeature = 'images' | 'sharedPids' | 'root' | 'memory';

/**
 * The interface that each sandbox technology, such as bubblewrap or Docker, implements. The rest of Writ
 * calls `SandboxProvider`, which wraps a driver and adds the shared logic. test/conformance states the
 * behaviour.
 *
 * A sandbox is a workspace, a home folder and a /tmp over a read-only root, with no network but loopback. Its
 * manifest describes what was created, and how each limit is enforced. Each process in a sandbox has limits
 * of its own, and outlives the worker. A process's tree is the process and all its
 * descendants.
 *
 * Every call is asynchronous, and takes a sandbox's `id` and a process's `name`, so a new worker can carry on
 * where another stopped. No call takes or returns a path on the worker's machine, so a sandbox may run on
 * another machine.
 */
export interface SandboxDriver
  extends SandboxCalls,
    ProcessCalls,
    InputCalls,
    OutputCalls,
    Partial<MemoryCalls> {
  /** The provider's name in writ.yaml and in manifests. */
  readonly name: string;
  readonly features: ProviderFeature[];
  /** Reports what the driver can offer on this machine, and any problems that limit it. */
  diagnose(): Promise<Diagnosis>;
  /** Like `diagnose`, with slow checks added, such as starting a sandbox. `writ doctor` calls this if it exists. */
  diagnoseFully?(): Promise<Diagnosis>;
  /** Removes what the driver keeps ready for later sandboxes, as the worker stops. Sandboxes live on. */
  close?(): Promise<void>;
  /** True if sandboxes cannot share a loopback interface. `SandboxSpec.networkOf` is then refused. */
  readonly hasPrivateLoopbacks?: boolean;
}

interface SandboxCalls {
  /** Creates a sandbox and records its manifest. No sandbox with this id exists when this is called. */
  create(id: string, spec: SandboxSpec, options: ProgressOptions): Promise<Manifest>;
  /** Returns the recorded manifest, or undefined if the sandbox is gone or was never completely created. */
  manifest(id: string): Promise<Manifest | undefined>;
  /** Lists the ids of all sandboxes, including those that are half created or half removed. */
  list(): Promise<string[]>;
  /** Removes whatever exists of a sandbox. Its processes have been killed when this is called. */
  remove(id: string): Promise<void>;
  /**
   * Makes each of these workspace paths a read-only or writable bind mount for every later process, and
   * returns the new manifest.
   */
  setMounts(id: string, mounts: Mount[], options?: ProgressOptions): Promise<Manifest>;
  /** Runs a short script of Writ's own inside the sandbox. The script ends when the worker does. */
  tool(id: string, spec: ToolSpec): Promise<ToolRun>;
  /** Listens on a loopback port of the sandbox and passes each connection to `accept`, while the worker lives. */
  listen(id: string, port: number, accept: Accept, options: ProgressOptions): Promise<Listener>;
  /** Passes one action's proxy connections, direct connections and DNS queries to `handler`, while the worker lives. */
  joinNetwork(id: string, handler: NetworkHandler): Promise<NetworkListener>;
  /** Connects to a loopback port of the sandbox. It fails with ECONNREFUSED if nothing listens there. */
  dial(id: string, port: number): Promise<Duplex>;
  /** Writes the sandbox's cached file changes through to storage. Only a driver that has such a cache needs this. */
  flush?(id: string): Promise<void>;
  /**
   * Whether a disk write was lost after the sandbox had been told that it succeeded. A driver that has
   * `flush` needs this too.
   */
  hasLostWrites?(id: string): Promise<boolean>;
  /** Ends every process without the guest's help, and keeps the files. Only a driver with the feature `root` needs this. */
  powerOff?(id: string): Promise<void>;
  /** Says why, if the sandbox is known to have been destroyed from outside. It must not wait for the sandbox. */
  lossOf?(id: string): Promise<string | undefined>;
  /**
   * Removes every stored `Base` (shared initial files) except the named ones. Only a driver that stores bases
   * needs this.
   */
  forgetBases?(kept: string[]): Promise<void>;
  /**
   * Removes the sandboxes that this host has no record of, and those of the hosts that are gone, and returns how many
   * there were. Only a driver whose sandboxes can outlive their host's disk needs this.
   */
  removeLeaked?(goneHosts: string[]): Promise<number>;
}

interface ProcessCalls {
  /**
   * Returns the state of the process with this name, which is `unused` if there is none. Callers poll this,
   * so it must be cheap.
   */
  processState(id: string, name: string): Promise<ProcessState>;
  /**
   * Starts a process, and resolves once its name is no longer `unused`. Before anything runs, the name must be
   * claimed atomically and durably. If `fence` or another launch has claimed the name first, nothing runs.
   */
  launch(id: string, name: string, spec: ProcessSpec): Promise<void>;
  /**
   * Claims an unused name so that no process can ever start under it. Returns whether the name is now
   * `fenced`.
   */
  fence(id: string, name: string): Promise<boolean>;
  /** Records that a process is about to be stopped on request, so that its end is reported as `cancelled`. */
  markCancelled(id: string, name: string, how: CancelMark): Promise<void>;
  /**
   * Kills the process and all its descendants, and returns whether they are known to be gone. The caller
   * repeats the call until they are.
   */
  killTree(id: string, name: string): Promise<boolean>;
  /** Watches for a process's output and for its end, until the signal aborts. */
  watchProcess(id: string, name: string, until: AbortSignal): WhileQuiet;
  /** Returns how a process ended. Its tree is gone when this is called. */
  readEnd(id: string, name: string): Promise<ProcessEnd>;
  /** Returns the exit code of a program that has exited while its children run on, and otherwise undefined. */
  programExitCode(id: string, name: string): Promise<number | undefined>;
  /** Lists the command lines of the process's tree. The list is empty before the tree begins and after it ends. */
  listCommands(id: string, name: string): Promise<string[]>;
  /** Sends a signal to every process of the tree except Writ's own. */
  signal(id: string, name: string, signal: SignalName): Promise<void>;
  /** Changes the size of the process's terminal. */
  resize(id: string, name: string, size: TerminalSize): Promise<void>;
  /** Lists the names of the sandbox's processes that have been launched and not removed. */
  processNames(id: string): Promise<string[]>;
  /**
   * Removes an ended process's output and other files. Its name stays claimed, so that the process cannot
   * start again.
   */
  removeProcess(id: string, name: string): Promise<void>;
  /** Deletes the claims on process names that are older than `beforeMs` and whose sandboxes are gone. */
  forgetStarts(beforeMs: number): Promise<void>;
}

interface InputCalls {
  /** Returns how much a process has been sent, and whether its standard input is closed. */
  statInput(id: string, name: string): Promise<InputStats>;
  /** Appends to a process's standard input. An input's id must be recorded durably before its first byte is written. */
  appendInput(id: string, name: string, input: Input): Promise<void>;
  /** Tells how much of the input with this id has been written, even after the process has been removed. */
  inputProgress(id: string, name: string, inputId: string): Promise<InputProgress>;
}

interface OutputCalls {
  /** Describes one output stream as it is now. Output that is missing counts as empty. It is polled, so it must be cheap. */
  statOutput(id: string, name: string, stream: StreamName): Promise<OutputStats>;
  /** Streams a range of the output that exists now. The stream does not wait for more. */
  readOutput(id: string, name: string, stream: StreamName, range: ByteRange): Promise<Readable>;
  /**
   * Durably marks an ended process's output as masked, then overwrites it with `masked`, which has the same length.
   * `masked` is made from a `readOutput` of the same stream that is still in progress.
   */
  overwriteOutput(id: string, name: string, stream: StreamName, masked: AsyncIterable<Buffer>): Promise<void>;
  /**
   * Saves an ended process's output as an artifact, or returns undefined if the output is gone. A driver
   * should avoid a copy if it can, for example with a hard link, since the output may have filled the disk.
   */
  saveOutput(
    id: string,
    name: string,
    stream: StreamName,
    to: ArtifactDestination,
  ): Promise<Artifact | undefined>;
}
