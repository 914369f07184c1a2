import { constants } from 'node:os';

/** Syscall numbers on x86-64 and on arm64. */
type Numbers = readonly [x64: number, arm64: number];

/** System calls that ordinary programs do not need, and that sandbox escapes have often used. */
const refused: Record<string, Numbers> = {
  mount: [165, 40],
  umount2: [166, 39],
  pivot_root: [155, 41],
  chroot: [161, 51],
  setns: [308, 268],
  open_tree: [428, 428],
  move_mount: [429, 429],
  fsopen: [430, 430],
  fsconfig: [431, 431],
  fsmount: [432, 432],
  fspick: [433, 433],
  mount_setattr: [442, 442],
  open_by_handle_at: [304, 265],
  add_key: [248, 217],
  request_key: [249, 218],
  keyctl: [250, 219],
  bpf: [321, 280],
  perf_event_open: [298, 241],
  userfaultfd: [323, 282],
  io_uring_setup: [425, 425],
  io_uring_enter: [426, 426],
  io_uring_register: [427, 427],
  init_module: [175, 105],
  finit_module: [313, 273],
  delete_module: [176, 106],
  kexec_load: [246, 104],
  kexec_file_load: [320, 294],
  reboot: [169, 142],
  swapon: [167, 224],
  swapoff: [168, 225],
  syslog: [103, 116],
  acct: [163, 89],
  quotactl: [179, 60],
};
const clone: Numbers = [56, 220];
const clone3: Numbers = [435, 435];
const unshare: Numbers = [272, 97];
const ioctl: Numbers = [16, 29];
const socket: Numbers = [41, 198];
const fallocate: Numbers = [285, 47];
const setAffinity: Numbers = [203, 122];
const setrlimit: Numbers = [160, 164];
const prlimit: Numbers = [302, 261];

const architectures: Record<string, { column: 0 | 1; auditArch: number }> = {
  x64: { column: 0, auditArch: 0xc000003e },
  arm64: { column: 1, auditArch: 0xc00000b7 },
};

const CLONE_NEWUSER = 0x10000000;
const TIOCSTI = 0x5412;
const AF_ALG = 38;
/** A vsock connects to the hypervisor, and is not confined by a network namespace. */
const AF_VSOCK = 40;
const RLIMIT_LOCKS = 10;
const X32_BIT = 0x40000000;

/** Classic BPF, over struct seccomp_data. */
type Instruction = [code: number, ifTrue: number, ifFalse: number, operand: number];
const LOAD = 0x20;
const IF_EQUAL = 0x15;
const IF_ANY_BIT = 0x45;
const RETURN = 0x06;
const loadNumber: Instruction = [LOAD, 0, 0, 0];
const loadArch: Instruction = [LOAD, 0, 0, 4];
const loadArgument = (index: number, half = 0): Instruction => [LOAD, 0, 0, 16 + 8 * index + 4 * half];
const allow: Instruction = [RETURN, 0, 0, 0x7fff0000];
const fail = (errno: number): Instruction => [RETURN, 0, 0, 0x00050000 | errno];

export interface FilterOptions {
  /**
   * Set where a watchdog enforces the disk limit, since `fallocate` takes space faster than the watchdog can
   * react.
   */
  refuseFallocate: boolean;
  /** Set where the CPU limit is enforced by pinning, which a process could otherwise undo. */
  refuseAffinity: boolean;
}

export const hasSeccompFilter = (architecture: string): boolean => architecture in architectures;

/** The filter in the form that bubblewrap's --seccomp reads. */
export function seccompFilter({ refuseFallocate, refuseAffinity }: FilterOptions): Buffer {
  const architecture = architectures[process.arch];
  if (!architecture) throw new Error(`No seccomp filter for ${process.arch}`);
  const { column, auditArch } = architecture;
  const { EPERM, ENOSYS, EOPNOTSUPP } = constants.errno;
  const refuse = (call: Numbers, errno: number): Instruction[] => [
    [IF_EQUAL, 0, 1, call[column]],
    fail(errno),
  ];
  const refuseIf = (call: Numbers, argument: number, test: number, value: number): Instruction[] => [
    [IF_EQUAL, 0, 4, call[column]],
    loadArgument(argument),
    [test, 0, 1, value],
    fail(EPERM),
    loadNumber,
  ];

  const program: Instruction[] = [
    // Refuse calls through other ABIs, such as i386 or x32. They number their system calls differently, and
    // would bypass the rules below.
    loadArch,
    [IF_EQUAL, 1, 0, auditArch],
    fail(ENOSYS),
    loadNumber,
    [IF_ANY_BIT, 0, 1, X32_BIT],
    fail(ENOSYS),
    ...Object.values(refused).flatMap((call) => refuse(call, EPERM)),
    // A filter cannot read clone3's flags. ENOSYS makes libc fall back to clone.
    ...refuse(clone3, ENOSYS),
    ...refuseIf(clone, 0, IF_ANY_BIT, CLONE_NEWUSER),
    ...refuseIf(unshare, 0, IF_ANY_BIT, CLONE_NEWUSER),
    ...refuseIf(ioctl, 1, IF_EQUAL, TIOCSTI),
    ...refuseIf(socket, 0, IF_EQUAL, AF_ALG),
    ...refuseIf(socket, 0, IF_EQUAL, AF_VSOCK),
    ...(refuseFallocate ? refuse(fallocate, EOPNOTSUPP) : []),
    ...(refuseAffinity ? refuse(setAffinity, EPERM) : []),
    // RLIMIT_LOCKS marks an action's processes (see shared-tree.ts). prlimit may still read it, with a null new limit.
    ...refuseIf(setrlimit, 0, IF_EQUAL, RLIMIT_LOCKS),
    [IF_EQUAL, 0, 7, prlimit[column]],
    loadArgument(1),
    [IF_EQUAL, 0, 5, RLIMIT_LOCKS],
    loadArgument(2),
    [IF_EQUAL, 0, 2, 0],
    loadArgument(2, 1),
    [IF_EQUAL, 1, 0, 0],
    fail(EPERM),
    allow,
  ];

  const bytes = Buffer.alloc(program.length * 8);
  program.forEach(([code, ifTrue, ifFalse, operand], index) => {
    bytes.writeUInt16LE(code, index * 8);
    bytes.writeUInt8(ifTrue, index * 8 + 2);
    bytes.writeUInt8(ifFalse, index * 8 + 3);
    bytes.writeUInt32LE(operand, index * 8 + 4);
  });
  return bytes;
}
