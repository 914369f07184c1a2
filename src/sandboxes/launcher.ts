import { quote } from '../channels/command-fields.js';
import { WORKSPACE } from '../shared/fields.js';
import { type Content, contentOf } from './content.js';
import type { ProcessSpec, Program } from './process-spec.js';
import { hasOpenInput } from './process-spec.js';

/** Where a process finds the files that start it, read-only. */
export const INPUTS = '/.writ';
export const LAUNCHER = `${INPUTS}/launch`;
const COMMAND = `${INPUTS}/command`;

/** What PID 1 becomes when its program has left something behind. It has the exit code as its argument. */
const LINGERER = `${INPUTS}/linger`;
/** An odd length, by which it is told from a workload's own. */
const LINGER_PAUSE = 'sleep 0.251';
const OTHERS_RUN = 'kill -0 -1';

export const isOwnCommand = (command: string): boolean =>
  command === LINGER_PAUSE || command.includes(LAUNCHER) || command.includes(LINGERER);

/** Names the shell of a command by that command, whether or not it has become its program yet. */
export function asTyped(commands: string[], typed: string | undefined): string[] {
  if (!typed) return commands;
  const isItsShell = (line: string): boolean => line.endsWith(COMMAND) || line.endsWith(`sh -c ${typed}`);
  // A shell that only waits for its one program would be listed as a second copy of it.
  return commands.includes(typed)
    ? commands.filter((line) => !isItsShell(line))
    : commands.map((line) => (isItsShell(line) ? typed : line));
}

/** Read from the command line of PID 1, which the kernel reports and no other process of the tree can set. */
export function exitCodeIn(initCommand: string): number | undefined {
  const [, program, code] = initCommand.split(/[\0 ]/);
  return program === LINGERER ? Number(code) : undefined;
}

/**
 * The files that start a process. They travel as files because Linux limits the size of arguments.
 * `utilities` is the PATH of the provider's own POSIX utilities.
 */
export function launchFiles(spec: ProcessSpec, utilities: string): Record<string, Content> {
  const { program, cwd = WORKSPACE, setup, terminal, lingers } = spec;
  const stdin = hasOpenInput(spec) ? undefined : spec.stdin;
  const env: Record<string, string> = {
    ...(terminal && { TERM: 'xterm-256color' }),
    ...setup?.env,
    ...spec.env,
  };
  // It is a list, and a request that sets it means to add to it.
  if (setup?.env?.NODE_OPTIONS && spec.env?.NODE_OPTIONS) env.NODE_OPTIONS += ` ${setup.env.NODE_OPTIONS}`;
  const files: Record<string, Content> = { ...setup?.files };
  if ('command' in program) files.command = contentOf(program.command);
  if (stdin) files.stdin = { bytes: stdin.bytes, open: stdin.open };
  if (lingers)
    files.linger = contentOf(`while ${OTHERS_RUN}; do ${LINGER_PAUSE} & wait $!; done\nexit "$1"\n`);
  // The short pause lets what was only slow to end do so, and reaps it.
  const lingering = [
    `PATH=${quote(utilities)}`,
    `${OTHERS_RUN} && { sleep 0.05 & wait $!; ${OTHERS_RUN}; } && exec sh ${LINGERER} $code`,
  ];
  // The launcher is PID 1. It stays, because PID 1 is deaf to signals and must reap orphans.
  // It hides its own stderr, where a shell would report a child that was killed.
  files.launch = contentOf(
    [
      'exec 3>&2 2>/dev/null',
      // Ctrl-C is for the program.
      ...(terminal
        ? ['trap : INT QUIT', `PATH=${quote(utilities)} stty rows ${terminal.rows} cols ${terminal.columns}`]
        : []),
      '(',
      `exec 2>&3 3>&- ${hasOpenInput(spec) ? '' : `<${stdin ? `${INPUTS}/stdin` : '/dev/null'}`}`,
      'umask 022',
      `cd ${quote(cwd.startsWith('/') ? cwd : `${WORKSPACE}/${cwd}`)} || exit 126`,
      'unset OLDPWD',
      ...launchLines(program, env, utilities),
      ')',
      'code=$?',
      ...(lingers ? lingering : []),
      'exit $code\n',
    ].join('\n'),
  );
  return files;
}

function launchLines(program: Program, env: Record<string, string>, utilities: string): string[] {
  const exports = Object.entries(env).map(([name, value]) => `export ${quote(`${name}=${value}`)}`);
  if ('argv' in program) return [...exports, `exec ${program.argv.map(quote).join(' ')}`];
  if ('utility' in program) {
    return [
      'writ_path=$PATH',
      `export PATH=${quote(utilities)} LC_ALL=C`,
      `set -- ${program.args.map(quote).join(' ')}`,
      program.utility,
    ];
  }
  // The shell is chosen before the request's own PATH applies.
  return [
    'set -- /bin/sh',
    'IFS=:',
    'for writ_folder in $PATH; do [ -x "$writ_folder/bash" ] && set -- "$writ_folder/bash" && break; done',
    'unset IFS',
    ...exports,
    `exec "$1" ${program.isArgument ? `-c ${quote(program.command)}` : COMMAND}`,
  ];
}
