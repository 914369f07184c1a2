import { constants } from 'node:fs';
import { libc } from './libc.js';

/** SETSIGDEF, SETSIGMASK and SETSID. */
const SPAWN_FLAGS = 0x04 | 0x08 | 0x80;
/** Larger than any of libc's opaque structures. */
const OPAQUE_BYTES = 512;
const P_ALL = 0;
/** WEXITED, WNOHANG, WNOWAIT and __WALL: finds a child that has exited, and leaves it in /proc. */
const PEEK_FLAGS = 0x4 | 0x1 | 0x01000000 | 0x40000000;
const ANY_KIND_OF_CHILD = 0x40000000;
/** The index of `si_pid` among the 32-bit words of `siginfo_t`. */
const SIGINFO_PID = 4;

export interface ChildSpec {
  path: string;
  argv: string[];
  env: string[];
  /** The child's descriptors, from 0 on: one of the agent's, or the path of a terminal, which becomes its own. */
  stdio: (number | string)[];
}

export interface ChildExit {
  /** 128 plus the signal's number, for a child that a signal ended. */
  exitCode: number;
  /** Includes the descendants that the child waited for. */
  cpuMs: number;
}

/**
 * Starts a child in a session of its own. `child_process` is not used: it copies the agent's page tables, and it
 * could not share the job of reaping with `reapChildren`.
 */
export function spawnChild({ path, argv, env, stdio }: ChildSpec): number {
  const [actions, attributes] = [Buffer.alloc(OPAQUE_BYTES), Buffer.alloc(OPAQUE_BYTES)];
  const pid = new Int32Array(1);
  libc.initAttributes(attributes);
  libc.setFlags(attributes, SPAWN_FLAGS);
  libc.setDefaultSignals(attributes, Buffer.alloc(OPAQUE_BYTES, 0xff));
  libc.initActions(actions);
  try {
    for (const [fd, source] of stdio.entries()) {
      if (typeof source === 'string') libc.addOpen(actions, fd, source, constants.O_RDWR, 0);
      else libc.addDuplicate(actions, source, fd);
    }
    libc.spawn(pid, path, actions, attributes, [...argv, null], [...env, null]);
  } finally {
    libc.destroyActions(actions);
  }
  return Number(pid[0]);
}

/**
 * Reaps every child that has exited, which includes all orphans in the sandbox. `beforeReaping` is called while the
 * child is still in /proc, and returns the receiver of its exit.
 */
export function reapChildren(beforeReaping: (pid: number) => ((exit: ChildExit) => void) | undefined): void {
  for (;;) {
    const info = new Int32Array(32);
    libc.waitid(P_ALL, 0, info, PEEK_FLAGS);
    const pid = info[SIGINFO_PID];
    if (!pid) return;
    const onExit = beforeReaping(pid);
    const [status, usage] = [new Int32Array(1), new BigInt64Array(18)];
    libc.wait4(pid, status, ANY_KIND_OF_CHILD, usage);
    const [userS = 0, userUs = 0, systemS = 0, systemUs = 0] = Array.from(usage, Number);
    const signal = Number(status[0]) & 0x7f;
    onExit?.({
      exitCode: signal ? 128 + signal : (Number(status[0]) >> 8) & 0xff,
      cpuMs: (userS + systemS) * 1000 + (userUs + systemUs) / 1000,
    });
  }
}
