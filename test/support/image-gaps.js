// The conformance tests that an image cannot run, because their own workloads need a program that the image lacks.

import { basename } from 'node:path';
import { beforeEach } from 'vitest';
import { MUSL_IMAGE, NO_SHELL_IMAGE } from './images/variants.js';

const NEED_BASH = [
  'a terminal has a size, takes Ctrl-C',
  'a closed pipe ends a writer quietly',
  'nor is memory that forked children share',
  'arguments and variables stay text',
  'the record says who, where, when and how much',
  'cannot write to it by HTTP, raw TCP or a Unix socket',
  'may speak any protocol as a readiness check',
  'a tool that knows of no proxy gets the same rules',
  'a tcp target',
  'background processes keep their own rules through a restart',
  'bytes whose sender hangs up at once',
];

/** By image and missing program: a whole file's name, or a part of a test's name. */
const GAPS = {
  // No source of programs that these tests may use has any of these for musl.
  [MUSL_IMAGE]: {
    Node: [
      'interpreters.test.js',
      'a fork storm, a memory hog and a disk filler',
      'cannot write to it by HTTP, raw TCP or a Unix socket',
      'may speak any protocol as a readiness check',
      'finds a server that starts while it runs',
      'node and git work',
      'curl, fetch and urllib need no set-up',
      "the workload's servers get their ports",
      'the demo catches a claim',
      'a template is built once',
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
      "an action's own lower limits hold",
      'a server left with & is named',
      'a signal reaches the program',
      "a process that is left has its own action's network",
      'gives one action less than its own budget',
      'is ready once its command, file, TCP and HTTP checks pass',
      'pip installs with no set-up',
    ],
    git: [
      'a repository that another user owns works inside',
      'an agent clones a private repository',
      'a ticket for reading cannot push',
      'workspace.git is cloned',
    ],
    bash: NEED_BASH,
  },
  [NO_SHELL_IMAGE]: {
    bash: NEED_BASH,
    '/bin/sh or /usr/bin/env, which a script or a program names': [
      'keeps variables from cell to cell',
      'ends a cancelled cell with all that it started',
      'finds a tool that the command put in the home',
      "sees a template's files, with the command's changes on top",
      'a 0750 script, saved and brought into a new sandbox',
      "a process that is left has its own action's network",
      'common tools use its proxy',
      'an agent clones a private repository',
      'an install script does not run unless granted',
    ],
  },
};

/** Skips each test of the enclosing suite that the image cannot run, and says why. */
export function skipGapsOf(image) {
  beforeEach(({ task, skip }) => {
    const isMeant = (text) => basename(task.file.filepath) === text || task.name.includes(text);
    const [missing] = Object.entries(GAPS[image]).find(([, texts]) => texts.some(isMeant)) ?? [];
    if (!missing) return;
    console.warn(`Skipping "${task.name}": ${image} has no ${missing}`);
    skip(`${image} has no ${missing}`);
  });
}
