import type { TerminalSize } from '../channels/command-fields.js';
import type { Budget } from '../request/environment.js';
import type { Manifest } from '../shared/record.js';
import type { Content } from './content.js';

export type Program =
  /** Run by the image's bash, else its sh. With `isArgument` it is passed by `-c`, so the shell can exec its last program. */
  | { command: string; isArgument?: boolean }
  | { argv: string[] }
  /** A POSIX script of Writ's own, run with the provider's utilities: the image may have none. The image's PATH is in $writ_path. */
  | { utility: string; args: string[] };

/** The variables and files that Writ adds to a process, such as the proxy's address and certificates. */
export interface ProcessSetup {
  /** The request's own variables override these. */
  env?: Record<string, string>;
  /** Files that the process sees read-only in the folder `INPUTS`, by name. */
  files?: Record<string, Content>;
}

/** What a process is started with. */
export interface ProcessSpec {
  setup?: ProcessSetup;
  program: Program;
  /** A path inside the sandbox. The default is the workspace. */
  cwd?: string;
  env?: Record<string, string>;
  stdin?: Content;
  /** Without a time limit, the process runs until it is killed. */
  timeoutMs?: number;
  /** Limits for this process alone. Where the sandbox's limit is lower, that limit applies. */
  budget?: Pick<Budget, 'cpu' | 'memoryMb' | 'pids'>;
  /** Where on PATH the programs that are installed in the home go. By default they are not on PATH. */
  homeTools?: 'first' | 'last';
  /** Whether the process joins the sandbox's shared PID namespace, if there is one. Otherwise it gets its own. */
  sharesPids?: boolean;
  /** Whether the program's children may keep running after the program has exited. */
  lingers?: boolean;
  /**
   * Whether standard input stays open after `stdin` has been sent, so that `SandboxProcess.write` can add
   * more.
   */
  takesInput?: boolean;
  /** Gives the process a terminal of this size. All of its output is then stdout. */
  terminal?: TerminalSize;
}

/** Whether input can be added after the process has started. */
export const hasOpenInput = ({ takesInput, terminal }: ProcessSpec): boolean =>
  Boolean(takesInput || terminal);

/** The sandbox's limits, or a process's own where those are lower. */
export function limitsWithin(
  { limits, sharesLimits }: Pick<Manifest, 'limits' | 'sharesLimits'>,
  budget: ProcessSpec['budget'],
): Manifest['limits'] {
  const lowest = (name: 'cpu' | 'memoryMb' | 'pids'): Manifest['limits']['cpu'] => {
    const { value } = limits[name];
    const requested = budget?.[name] ?? value;
    // Where processes share the sandbox's limits, a lower limit for one of them needs a mechanism of its own.
    const ownMechanism = name === 'cpu' ? 'affinity' : 'watchdog';
    const isOwn = sharesLimits && (name === 'cpu' ? Math.ceil(requested) : requested) < value;
    if (sharesLimits && !isOwn) return limits[name];
    const enforcedBy = isOwn ? ownMechanism : limits[name].enforcedBy;
    return {
      value: Math.min(value, enforcedBy === 'affinity' ? Math.ceil(requested) : requested),
      enforcedBy,
    };
  };
  return { ...limits, cpu: lowest('cpu'), memoryMb: lowest('memoryMb'), pids: lowest('pids') };
}
