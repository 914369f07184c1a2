import { quote } from '../channels/command-fields.js';
import { SANDBOX_HOME, WORKSPACE } from '../shared/fields.js';
import { type Content, contentOf } from './content.js';
import type { ProcessSpec } from './process-spec.js';
import { hasOpenInput } from './process-spec.js';

/** The read-only folder, inside a sandbox, that holds a process's launcher script, command and stdin. */
export const INPUTS = '/.writ';
export const LAUNCHER = `${INPUTS}/launch`;
/** A process's command is in `INPUTS`, or in a subfolder where processes share that folder. */
const COMMAND = /\/\.writ\/(\w+\/)?command$/;
/** Where npm, pip, uv, pnpm, Yarn, Go and Cargo install programs for one user. */
const HOME_TOOLS = [
  '.local/bin',
  '.local/share/pnpm',
  '.local/share/pnpm/bin',
  '.yarn/bin',
  'go/bin',
  '.cargo/bin',
]
  .map((folder) => `${SANDBOX_HOME}/${folder}`)
  .join(':');

/**
 * The script that PID 1 executes when the program has exited and its children still run. Its argument is the exit
 * code.
 */
const LINGERER = `${INPUTS}/linger`;
/** The unusual duration distinguishes this from a workload's own `sleep`. */
const LINGER_PAUSE = 'sleep 0.251';
/** A command that succeeds if any other process exists in the PID namespace. */
const OTHERS_RUN = 'kill -0 -1';

/** Whether a command line belongs to Writ's launcher and not to the workload. */
export const isOwnCommand = (command: string): boolean =>
  command === LINGER_PAUSE || command.includes(LAUNCHER) || command.includes(LINGERER);

/**
 * Rewrites a process list for display. The shell that runs the user's command, such as `bash /.writ/command`,
 * is shown as that command, `typed`.
 */
export function asTyped(commands: string[], typed: string | undefined): string[] {
  if (!typed) return commands;
  const isItsShell = (line: string): boolean => COMMAND.test(line) || line.endsWith(`sh -c ${typed}`);
  // If the command is already in the list, drop its shell, which would look like a second copy.
  return commands.includes(typed)
    ? commands.filter((line) => !isItsShell(line))
    : commands.map((line) => (isItsShell(line) ? typed : line));
}

/**
 * Reads the exit code of a program whose children still run. PID 1 then executes `sh /.writ/linger CODE`, so
 * the code is in its command line, which the host can read and no other process can change.
 */
export function exitCodeIn(initCommand: string): number | undefined {
  const [, program, code] = initCommand.split(/[\0 ]/);
  return program === LINGERER ? Number(code) : undefined;
}

/**
 * Builds the files that start a process. They are files because Linux limits the size of arguments. `utilities` is
 * the PATH of the provider's own POSIX utilities.
 */
export function launchFiles(spec: ProcessSpec, utilities: string): Record<string, Content> {
  const { setup, terminal, lingers } = spec;
  const files: Record<string, Content> = { ...setup?.files, ...ownFiles(spec) };
  if (lingers)
    files.linger = contentOf(`while ${OTHERS_RUN}; do ${LINGER_PAUSE} & wait $!; done\nexit "$1"\n`);
  // Runs after the program exits: if children remain, PID 1 waits for them. The short pause lets children
  // that are about to exit do so, and reaps them.
  const lingering = [
    `PATH=${quote(utilities)}`,
    `${OTHERS_RUN} && { sleep 0.05 & wait $!; ${OTHERS_RUN}; } && exec sh ${LINGERER} $code`,
  ];
  // The launcher stays as PID 1 and runs the program as a child, because PID 1 ignores signals and must reap
  // orphans. The launcher discards its own stderr, where a shell would report a killed child.
  files.launch = contentOf(
    [
      'exec 3>&2 2>/dev/null',
      // The launcher must survive Ctrl-C and `kill 0`, which are meant for the program.
      'trap : HUP INT QUIT TERM USR1 USR2',
      ...(terminal ? [`PATH=${quote(utilities)} stty rows ${terminal.rows} cols ${terminal.columns}`] : []),
      '(',
      'exec 2>&3 3>&-',
      ...programLines(spec, INPUTS, utilities),
      ')',
      'code=$?',
      ...(lingers ? lingering : []),
      'exit $code\n',
    ].join('\n'),
  );
  return files;
}

/** A process's command and its standard input, if they are files. */
export function ownFiles(spec: ProcessSpec): Record<string, Content> {
  const { program, stdin } = spec;
  return {
    ...('command' in program && { command: contentOf(program.command) }),
    ...(stdin && !hasOpenInput(spec) && { stdin: { bytes: stdin.bytes, open: stdin.open } }),
  };
}

/** The shell lines that set up a process and run its program. `folder` holds the process's `ownFiles`. */
export function programLines(spec: ProcessSpec, folder: string, utilities: string): string[] {
  const { cwd = WORKSPACE, stdin } = spec;
  return [
    ...(hasOpenInput(spec) ? [] : [`exec <${stdin ? `${folder}/stdin` : '/dev/null'}`]),
    'umask 022',
    `cd ${quote(cwd.startsWith('/') ? cwd : `${WORKSPACE}/${cwd}`)} || exit 126`,
    'unset OLDPWD',
    ...runLines(spec, folder, utilities),
  ];
}

function variablesOf({ terminal, setup, env: own }: ProcessSpec): Record<string, string> {
  const env: Record<string, string> = { ...(terminal && { TERM: 'xterm-256color' }), ...setup?.env, ...own };
  // NODE_OPTIONS is a list, so the request's value adds to Writ's instead of replacing it.
  if (setup?.env?.NODE_OPTIONS && own?.NODE_OPTIONS) env.NODE_OPTIONS += ` ${setup.env.NODE_OPTIONS}`;
  return env;
}

function runLines(spec: ProcessSpec, folder: string, utilities: string): string[] {
  const { program, homeTools } = spec;
  const exports = [
    ...(homeTools ? [homeTools === 'first' ? `PATH=${HOME_TOOLS}:$PATH` : `PATH=$PATH:${HOME_TOOLS}`] : []),
    ...Object.entries(variablesOf(spec)).map(([name, value]) => `export ${quote(`${name}=${value}`)}`),
  ];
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
    '[ -x /bin/sh ] && set -- /bin/sh || set -- "$(command -v sh)"',
    'IFS=:',
    'for writ_folder in $PATH; do [ -x "$writ_folder/bash" ] && set -- "$writ_folder/bash" && break; done',
    'unset IFS',
    ...exports,
    `exec "$1" ${program.isArgument ? `-c ${quote(program.command)}` : `${folder}/command`}`,
  ];
}
