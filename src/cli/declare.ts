import { type Command, Option } from 'commander';

// biome-ignore lint/suspicious/noExplicitAny: commander passes each command its own arguments.
type Handler = (...args: any[]) => Promise<number> | Promise<void>;

/** Loads a command only when it is run, which keeps `writ --help` quick. It may return an exit code. */
export function lazily(load: () => Promise<Handler>): (...args: unknown[]) => Promise<void> {
  return async (...args) => {
    // commander passes the arguments, then the command's own options, then the command.
    const command = args.at(-1) as Command;
    const handler = await load();
    const exitCode = await handler(...args.slice(0, -2), command.optsWithGlobals());
    if (typeof exitCode === 'number') process.exitCode = exitCode;
  };
}

export const repeated = (value: string, earlier: string[] = []): string[] => [...earlier, value];

/** A command that talks to the gateway. */
export function remote(parent: Command, usage: string, description: string): Command {
  return parent.command(usage).description(description).option('--tenant <name>', 'the tenant to act for');
}

export const json = (): Option =>
  new Option('--json', 'print JSON (the default when stdout is not a terminal)');

/** The flags of a command that makes a sandbox. */
export function withSandboxFlags(command: Command): Command {
  return command
    .option('--from <dir>', 'copy in what git would see of this folder, plus .git')
    .option('--all', 'with --from, copy ignored files too')
    .option('--template <name[@version]>', 'start from this template')
    .option('--snapshot <uri>', 'start from this snapshot')
    .option('--image <name>', 'run in this image, on Docker')
    .option(
      '--read-only <glob>',
      'keep matching files of the workspace from being changed (repeatable)',
      repeated,
    )
    .option('--volume <name:path[:ro]>', 'keep this folder in a named volume (repeatable)', repeated)
    .option(
      '--allow <rule>',
      'let it reach a target, npm, pypi or a host (repeatable; default: no network)',
      repeated,
    )
    .option('--audited', 'let it reach any public host, and record every request')
    .option('-e, --variable <name=value>', 'set a variable (repeatable)', repeated)
    .option('--timeout <duration>', 'such as 30s (default: 10m)')
    .option('--memory <mb>', 'default: 1024')
    .option('--disk <mb>', 'default: 2048')
    .option('--egress <mb>', 'how much it may send and receive (default: 1024)')
    .option('--cpu <cores>', 'default: 1');
}
