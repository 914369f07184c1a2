import { createRequire } from 'node:module';
import { getSystemErrorName } from 'node:util';
import type Koffi from 'koffi';
import { RUNTIME_FOLDER } from '../protocol/messages.js';

// The calls that a first process needs and Node lacks. Both architectures that Writ supports are 64-bit and
// little-endian, and glibc and musl agree on every constant that the agent uses.

const koffi: typeof Koffi = createRequire(import.meta.url)(`${RUNTIME_FOLDER}/koffi.node`);
const library = koffi.load(null);

type Call = (...args: unknown[]) => number;

const systemError = (name: string, errno: number): Error => {
  const code = getSystemErrorName(-errno);
  return Object.assign(new Error(`${name} failed with ${code}`), { code });
};

/** Binds a function at its first call. Most return -1 and set errno, but `posix_spawn` and its like return the error. */
function bind(name: string, parameters: string[], reports: 'errno' | 'result' | 'nothing' = 'errno'): Call {
  let call: Call | undefined;
  return (...args) => {
    call ??= library.func(name, 'int', parameters) as Call;
    const result = call(...args);
    if (reports === 'errno' && result === -1) throw systemError(name, koffi.errno());
    if (reports === 'result' && result !== 0) throw systemError(name, result);
    return result;
  };
}

const POINTER = 'void *';
const STRINGS = 'const char **';

export const libc = {
  capset: bind('capset', [POINTER, POINTER]),
  capget: bind('capget', [POINTER, POINTER]),
  close: bind('close', ['int']),
  ioctl: bind('ioctl', ['int', 'ulong', POINTER]),
  pipe2: bind('pipe2', [POINTER, 'int']),
  poll: bind('poll', [POINTER, 'ulong', 'int'], 'nothing'),
  prctl: bind('prctl', ['int', 'ulong', 'ulong', 'ulong', 'ulong']),
  prlimit: bind('prlimit', ['int', 'int', POINTER, POINTER]),
  getAffinity: bind('sched_getaffinity', ['int', 'size_t', POINTER]),
  setAffinity: bind('sched_setaffinity', ['int', 'size_t', POINTER]),
  setClock: bind('clock_settime', ['int', POINTER]),
  syncFilesystem: bind('syncfs', ['int'], 'nothing'),
  signal: bind('signal', ['int', POINTER], 'nothing'),
  syscall: bind('syscall', ['long', 'long', 'long', 'long']),
  syscallWithPointer: bind('syscall', ['long', POINTER, 'long', 'long']),
  syscallWithRule: bind('syscall', ['long', 'long', 'long', POINTER, 'long']),
  setSocketOption: bind('setsockopt', ['int', 'int', 'int', POINTER, 'int'], 'nothing'),
  wait4: bind('wait4', ['int', POINTER, 'int', POINTER]),
  waitid: bind('waitid', ['int', 'int', POINTER, 'int'], 'nothing'),
  spawn: bind('posix_spawn', [POINTER, 'str', POINTER, POINTER, STRINGS, STRINGS], 'result'),
  initActions: bind('posix_spawn_file_actions_init', [POINTER], 'result'),
  destroyActions: bind('posix_spawn_file_actions_destroy', [POINTER], 'result'),
  addDuplicate: bind('posix_spawn_file_actions_adddup2', [POINTER, 'int', 'int'], 'result'),
  addOpen: bind('posix_spawn_file_actions_addopen', [POINTER, 'int', 'str', 'int', 'int'], 'result'),
  initAttributes: bind('posix_spawnattr_init', [POINTER], 'result'),
  setFlags: bind('posix_spawnattr_setflags', [POINTER, 'short'], 'result'),
  setDefaultSignals: bind('posix_spawnattr_setsigdefault', [POINTER, POINTER], 'result'),
};
