import { closeSync, openSync, readdirSync } from 'node:fs';
import { libc } from './libc.js';

const [CREATE_RULESET, ADD_RULE, RESTRICT_SELF] = [444, 445, 446];
const ASK_VERSION = 1;
const RULE_PATH_BENEATH = 1;
const O_PATH = 0o10000000;
/** Version 1 forbids moving a file to another folder, which many tools do. */
const OLDEST_VERSION = 2;
/** Every right to write, remove, make or move a file. */
const CHANGE_RIGHTS = 0b11_1111_1111_0010n;
/** Since version 3. */
const TRUNCATE_RIGHT = 1n << 14n;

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
 * Puts the calling thread, and all that it starts, in a new Landlock domain, for good. A process there cannot trace
 * one outside, or open its memory, variables or descriptors. It cannot change files in the top-level folders `closed`.
 */
export function enterNewDomain(closed: string[]): void {
  const rights = CHANGE_RIGHTS | (landlockVersion() > OLDEST_VERSION ? TRUNCATE_RIGHT : 0n);
  const ruleset = libc.syscallWithPointer(CREATE_RULESET, new BigUint64Array([rights]), 8, 0);
  try {
    for (const entry of readdirSync('/', { withFileTypes: true })) {
      if (!entry.isDirectory() || closed.includes(`/${entry.name}`)) continue;
      const fd = openSync(`/${entry.name}`, O_PATH);
      libc.syscallWithRule(ADD_RULE, ruleset, RULE_PATH_BENEATH, new BigUint64Array([rights, BigInt(fd)]), 0);
      closeSync(fd);
    }
    libc.syscall(RESTRICT_SELF, ruleset, 0, 0);
  } finally {
    libc.close(ruleset);
  }
}
