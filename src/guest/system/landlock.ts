import { closeSync, existsSync, openSync, readdirSync } from 'node:fs';
import { type ChildSpec, spawnChild } from './children.js';
import { CONFINE_PROGRAM, RULESET_FD } from './confine-program.js';
import { libc } from './libc.js';

const [CREATE_RULESET, ADD_RULE] = [444, 445];
const ASK_VERSION = 1;
const RULE_PATH_BENEATH = 1;
const O_PATH = 0o10000000;
/** Version 1 forbids moving a file to another folder, which many tools do. */
const OLDEST_VERSION = 2;
const READ_RIGHT = 1n << 2n;
/** Every right to write, remove, make or move a file. */
const CHANGE_RIGHTS = 0b11_1111_1111_0010n;
/** Since version 3. */
const TRUNCATE_RIGHT = 1n << 14n;

/** The exceptions to a confined process's right to read and change every file. */
export interface Confinement {
  /** Top-level folders whose files it can neither read nor change. */
  closed: string[];
  /** Folders whose files it can read and not change. Each is at the top level, or in a closed folder. */
  readOnly: string[];
}

/** Returns 0 if the kernel or the container's seccomp profile has no Landlock. */
function landlockVersion(): number {
  try {
    return libc.syscallWithPointer(CREATE_RULESET, null, 0, ASK_VERSION);
  } catch {
    return 0;
  }
}

export const hasLandlock = (): boolean => landlockVersion() >= OLDEST_VERSION;

/**
 * Like `spawnChild`, in a new Landlock domain. A process there cannot trace one outside, or open its memory, variables
 * or descriptors. The child must have four standard descriptors and no variables.
 */
export function spawnConfined({ path, argv, stdio }: ChildSpec, { closed, readOnly }: Confinement): number {
  const allRights = READ_RIGHT | CHANGE_RIGHTS | (landlockVersion() > OLDEST_VERSION ? TRUNCATE_RIGHT : 0n);
  const ruleset = libc.syscallWithPointer(CREATE_RULESET, new BigUint64Array([allRights]), 8, 0);
  try {
    // A rule covers all that is below its path, so an exception needs a rule for each of its siblings.
    for (const entry of readdirSync('/', { withFileTypes: true })) {
      const top = `/${entry.name}`;
      if (entry.isFile()) allow(ruleset, top, READ_RIGHT);
      if (entry.isDirectory() && ![...closed, ...readOnly].includes(top)) allow(ruleset, top, allRights);
    }
    for (const folder of readOnly.filter(existsSync)) allow(ruleset, folder, READ_RIGHT);
    return spawnChild({
      path: CONFINE_PROGRAM,
      argv: [path, ...argv],
      env: [],
      stdio: stdio.toSpliced(RULESET_FD, 0, ruleset),
    });
  } finally {
    libc.close(ruleset);
  }
}

function allow(ruleset: number, path: string, rights: bigint): void {
  const fd = openSync(path, O_PATH);
  try {
    libc.syscallWithRule(ADD_RULE, ruleset, RULE_PATH_BENEATH, new BigUint64Array([rights, BigInt(fd)]), 0);
  } finally {
    closeSync(fd);
  }
}
