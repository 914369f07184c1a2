// The conformance tests that an image cannot run, because their own workloads need a program that the image lacks.

import { beforeEach } from 'vitest';
import { MUSL_IMAGE, NO_SHELL_IMAGE } from './images/variants.js';

/** By image and missing program: a part of a test's name. */
const GAPS = {
  // No source of programs that these tests may use has any of these for musl.
  [MUSL_IMAGE]: {
    Node: [
      'keeps variables from cell to cell',
      'does not run a cell again',
      'ends a cancelled cell',
      'a cell may take a name that its driver uses',
      'an MCP server over stdio runs inside',
      'a fork storm, a memory hog and a disk filler',
      'cannot write to it by HTTP, raw TCP or a Unix socket',
      'may speak any protocol as a readiness check',
      'finds a server that starts while it runs',
      'node and git work',
      'curl, fetch and urllib need no set-up',
      "the workload's servers get their ports",
      'the demo catches a claim',
      "the sandbox's own loopback stays its own",
      'an install script does not run unless granted',
      'connections that are reset or too many',
      'the name server forwards no kind of query',
      'Node has no preload',
      "many connections at once each get their cell's network",
      "cannot reach a server's socket in them",
      'common tools use its proxy',
    ],
    Python: [
      "the agent's memory, variables and descriptors are closed",
      'a cancel ends a process that keeps moving',
      "a process that is left has its own action's network",
      'cells that wait do not overtake',
      'a cell needs no persistent environment',
      'pip installs with no set-up',
    ],
    git: [
      'a repository that another user owns works inside',
      'an agent clones a private repository',
      'a ticket for reading cannot push',
      'workspace.git is cloned',
    ],
  },
  [NO_SHELL_IMAGE]: {
    '/usr/bin/env, with which npm starts': [
      'common tools use its proxy',
      'an agent clones a private repository',
      'an install script does not run unless granted',
    ],
  },
};

/** Skips each test of the enclosing suite that the image cannot run, and says why. */
export function skipGapsOf(image) {
  beforeEach(({ task, skip }) => {
    const isMeant = (text) => task.name.includes(text);
    const [missing] = Object.entries(GAPS[image]).find(([, texts]) => texts.some(isMeant)) ?? [];
    if (!missing) return;
    console.warn(`Skipping "${task.name}": ${image} has no ${missing}`);
    skip(`${image} has no ${missing}`);
  });
}
