import { type Command, Option } from 'commander';

// biome-ignore lint/suspicious/noExplicitAny: commander passes each command its own arguments.
type Handler = (...args: any[]) => Promise<number> | Promise<void>;

/**
 * Imports a command's handler only when the command runs, which keeps `writ --help` fast. A handler may
 * return an exit code.
 */
export function lazily(load: () => Promise<Handler>): (...args: unknown[]) => Promise<void> {
  return async (...args) => {
    // commander passes the arguments, then the command's own options, then the command.
    const command = args.at(-1) as Command;
    const handler = await load();
    const exitCode = await handler(...args.slice(0, -2), command.optsWithGlobals());
    if (typeof exitCode === 'number') process.exitCode = exitCode;
  };
}

/** Collects the values of a repeatable flag. */
export const repeated = (value: string, earlier: string[] = []): string[] => [...earlier, value];

/** Declares a command that calls the gateway, with its --tenant flag. */
export function gatewayCommand(parent: Command, usage: string, description: string): Command {
  return parent.command(usage).description(description).option('--tenant <name>', 'the tenant to act for');
}

/** The --json flag. */
export const jsonFlag = (): Option =>
  new Option('--json', 'print JSON (the default when stdout is not a terminal)');

export const imageFlag = (): Option => new Option('--image <name>', 'run in this container or microVM image');

export const isolationFlag = (): Option =>
  new Option('--isolation <least>', 'the weakest isolation to accept').choices([
    'namespaces',
    'container',
    'vm',
  ]);

const SANDBOX_LIMITS = {
  timeout: '10m',
  memory: '1024',
  disk: '2048',
  egress: '1024',
  pids: '256',
  cpu: '1',
};

/** Adds the flags of a command that creates a sandbox. `limits` are the defaults that the help shows. */
export function withSandboxFlags(command: Command, limits = SANDBOX_LIMITS): Command {
  return command
    .option('--from <dir>', 'copy this folder into the workspace, with .git but without ignored files')
    .option('--all', 'with --from, copy ignored files too')
    .option('--template <name[@version]>', 'start from this template')
    .option('--snapshot <uri>', 'start from this snapshot')
    .addOption(imageFlag())
    .addOption(isolationFlag())
    .option('--read-only <glob>', 'make matching workspace files read-only (repeatable)', repeated)
    .option('--volume <name:path[:ro]>', 'keep this folder in a named volume (repeatable)', repeated)
    .option(
      '--allow <rule>',
      'allow network access to a target, npm, pypi, apt or a host (repeatable; default: no network)',
      repeated,
    )
    .option('--audited', 'allow access to any public host, and record every request')
    .option('-e, --variable <name=value>', 'set an environment variable (repeatable)', repeated)
    .option('--timeout <duration>', `the time limit, such as 30s (default: ${limits.timeout})`)
    .option('--memory <mb>', `the memory limit (default: ${limits.memory})`)
    .option('--disk <mb>', `the disk limit (default: ${limits.disk})`)
    .option('--egress <mb>', `the limit on network traffic, sent and received (default: ${limits.egress})`)
    .option('--pids <count>', `the limit on processes and threads (default: ${limits.pids})`)
    .option('--cpu <cores>', `the CPU limit (default: ${limits.cpu})`);
}

/** An agent runs builds and tests beside itself, and sends its whole conversation with every model call. */
export const AGENT_LIMITS = {
  timeout: '24h',
  memory: '4096',
  disk: '8192',
  egress: '8192',
  pids: '1024',
  cpu: '2',
};
