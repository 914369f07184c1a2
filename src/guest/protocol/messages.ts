/** Changes whenever a worker could no longer drive the agent of a sandbox that is already running. */
export const PROTOCOL_VERSION = 1;

/** The read-only folder with the agent, Node and BusyBox. */
export const RUNTIME_FOLDER = '/.writ-agent';
/** BusyBox's programs. A workload cannot trace them, because it cannot read the file that they run from. */
export const UTILITIES = `${RUNTIME_FOLDER}/bin`;
/** BusyBox's programs again, for the commands of an image that has no shell. They are ordinary processes of a workload. */
export const FALLBACK_UTILITIES = `${RUNTIME_FOLDER}/fallback`;
/** In a VM, the cgroup that has the sandbox's limits, and a child for each process tree. */
export const WORKLOADS_CGROUP = '/sys/fs/cgroup/workloads';
/** The variable that holds `AgentSettings` as JSON. */
export const SETTINGS_VARIABLE = 'WRIT_AGENT';

export interface AgentSettings {
  /** The secret that begins a session. */
  key: string;
  /** A loopback port on which workers connect. Without it, the byte stream is the agent's stdin and stdout. */
  listen?: number;
  /** The user and group id of workloads. The agent runs as root, or as this user. */
  uid: number;
  /** The folder for processes' input files. Their output is kept there too, in files with no name. */
  inputs: string;
  /** The folders that workloads write to. Tools start in the first. */
  folders: string[];
  /** How much the folders may hold in all. */
  diskBytes: number;
  /** With less free space than this under the folders, a sandbox that grows is stopped. */
  floorBytes: number;
  /** The limit of each output stream. */
  outputBytes: number;
  /** Whether the sandbox has a kernel and a disk of its own. A workload may then become root. */
  isVm?: boolean;
}

export type OutputName = 'stdout' | 'stderr';

export const STOP_REASONS = [
  'timeout',
  'out_of_memory',
  'process_limit',
  'disk_full',
  'output_limit',
  'host_disk_full',
] as const;
export type AgentStopReason = (typeof STOP_REASONS)[number];

export interface TerminalSize {
  rows: number;
  columns: number;
}

/** Limits that the agent enforces for one process, because the container does not. */
export interface WatchedLimits {
  memoryBytes?: number;
  pids?: number;
  cores?: number;
}

/** The stream carries the launcher script, and then each of `files`. The reply comes once the name is taken. */
export interface StartRequest {
  type: 'start';
  name: string;
  /** The script runs with the process's standard input on descriptor 3. */
  scriptBytes: number;
  /** By their paths in the folder of inputs. */
  files: { path: string; bytes: number }[];
  /** The subfolder of inputs that is removed when the process is forgotten. */
  folder: string;
  /** Whether the script runs only Writ's own utilities, and so must be protected from workloads. */
  isUtility: boolean;
  hasOpenInput: boolean;
  terminal?: TerminalSize;
  timeoutMs?: number;
  lingers?: boolean;
  limits: WatchedLimits;
}

/** The stream is the script's stdin and stdout. The reply is a `ToolEnd`. A reset kills the script. */
export interface ToolRequest {
  type: 'tool';
  script: string;
  args: string[];
  overridePermissions: boolean;
  job?: ToolJob;
}

/**
 * What a script that overrides permissions does, if more than read files. It writes a tar of `folder` to stdout, unpacks
 * its stdin there, or removes files. An agent that is not root must know, since it overrides permissions by changing them.
 */
export type ToolJob = { kind: 'pack' | 'unpack'; folder: string } | { kind: 'remove' };

/** What a worker asks of the agent, besides the requests in network/messages.ts. */
export type Request =
  /** The reply is a `Hello`. */
  | { type: 'hello' }
  /**
   * Gives a copy of a saved VM its own session key, randomness (in hex) and time. The present session goes on. To keep
   * the key, leave it out: the agent would take the present key for a greeting.
   */
  | { type: 'restored'; key?: string; entropy: string; timeMs: number }
  | StartRequest
  | ToolRequest
  /** The reply is whether the agent has a process with this name. */
  | { type: 'has'; name: string }
  /** The stream carries the output from `offset` on, and ends when the process has. */
  | { type: 'read'; name: string; stream: OutputName; offset: number }
  /** The reply is how many bytes of input the agent has. The stream carries the rest, and its end closes stdin. */
  | { type: 'write'; name: string }
  /** The reply is a `ProgramExit` if the program exits while its children run on, and otherwise null. */
  | { type: 'waitForProgram'; name: string }
  /** The reply is an `End`, once no process of the tree is left. */
  | { type: 'wait'; name: string }
  /** The reply lists the command lines of the tree. */
  | { type: 'commands'; name: string }
  | { type: 'signal'; name: string; signal: NodeJS.Signals }
  | { type: 'resize'; name: string; size: TerminalSize }
  | { type: 'kill'; name: string }
  /** Drops an ended process's output and files. */
  | { type: 'forget'; name: string };

export interface Hello {
  version: number;
  /** New each time the agent starts. No process survives a restart of the agent. */
  bootId: string;
}

export type OutputSizes = Record<OutputName, number>;

export interface ProgramExit {
  exitCode: number;
  /** How much output there was when the program exited. */
  output: OutputSizes;
}

export type End =
  | {
      kind: 'exited';
      exitCode: number;
      stoppedFor?: AgentStopReason;
      usage: { wallMs: number; cpuMs: number; peakMemoryBytes?: number; diskBytes?: number };
    }
  | { kind: 'not_started'; reason: string };

export interface ToolEnd {
  exitCode: number;
  /** The beginning of the script's stderr. */
  errorText: string;
}
