import { statSync } from 'node:fs';
import { constants } from 'node:os';
import { libc } from './libc.js';

const PR_SET_DUMPABLE = 4;
const PR_CAPBSET_DROP = 24;
const PR_SET_NO_NEW_PRIVS = 38;
const CAPABILITY_VERSION = 0x20080522;
/** CHOWN, DAC_OVERRIDE, FOWNER and FSETID, which a tool needs to save and restore any file. */
const TOOL_CAPABILITIES = 0b11011;
const [SETRESUID, SETRESGID, SETGROUPS] = process.arch === 'arm64' ? [147, 149, 159] : [117, 119, 116];
const LAST_SIGNAL = 64;

/** On Kubernetes the agent is not root, and has the same user id as workloads. */
export const isRoot = process.getuid?.() === 0;

/** Puts the agent out of a workload's reach. It must run before any workload does. */
export function protectAgent(): void {
  if (process.pid !== 1) throw new Error("The agent must be its container's first process");
  // No other process can now trace the agent, or open its memory, variables or descriptors in /proc.
  libc.prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);
  // The kernel drops any signal that a first process has no handler for, even SIGKILL. Node's own handlers would
  // end the agent, or open its inspector.
  const { SIGCHLD, SIGPIPE, SIGXFSZ } = constants.signals;
  for (let signal = 1; signal <= LAST_SIGNAL; signal++)
    if (![SIGCHLD, SIGPIPE, SIGXFSZ].includes(signal)) libc.signal(signal, null);
  // Drop the supplementary groups: workloads are kept apart by each having only a group of its own.
  if (isRoot) libc.syscall(SETGROUPS, 0, 0, 0);
}

/** Keeps workloads from becoming root, and Writ's own tools to the capabilities that they need. */
export function forbidNewPrivileges(): void {
  libc.prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  if (isRoot) limitChildCapabilities();
}

/** With an empty bounding set, a child that is root gets only the inheritable capabilities, and any other gets none. */
function limitChildCapabilities(): void {
  const header = new Uint32Array([CAPABILITY_VERSION, 0]);
  // Effective, permitted and inheritable, for the lower and then the upper 32 capabilities.
  const sets = new Uint32Array(6);
  libc.capget(header, sets);
  sets[2] = TOOL_CAPABILITIES;
  libc.capset(header, sets);
  const permitted = BigInt(sets[1] ?? 0) | (BigInt(sets[4] ?? 0) << 32n);
  for (let capability = 0; capability < 64; capability++)
    if ((permitted >> BigInt(capability)) & 1n) libc.prctl(PR_CAPBSET_DROP, capability, 0, 0, 0);
}

/**
 * Runs synchronous work with a workload's user id and no capability. A process that `work` starts cannot become
 * root again. The system call is used directly, because libc's wrapper would interrupt every thread.
 */
export function asUser<T>(uid: number, work: () => T, gid = uid): T {
  if (!isRoot) return work();
  if (gid !== uid) libc.syscall(SETRESGID, gid, gid, gid);
  libc.syscall(SETRESUID, uid, uid, 0);
  try {
    return work();
  } finally {
    libc.syscall(SETRESUID, 0, 0, 0);
    if (gid !== uid) libc.syscall(SETRESGID, uid, uid, uid);
  }
}

/** Runs synchronous work with the ids that may look into a workload's process in /proc. */
export const asOwnerOf = <T>(uid: number, pid: number, work: () => T): T =>
  asUser(uid, work, statSync(`/proc/${pid}`, { throwIfNoEntry: false })?.gid);
