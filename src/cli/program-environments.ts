import { type Command, Option } from 'commander';
import {
  gatewayCommand,
  imageFlag,
  isolationFlag,
  jsonFlag,
  lazily,
  repeated,
  withSandboxFlags,
} from './declare.js';

const loadEnv = (): Promise<typeof import('./commands/env.js')> => import('./commands/env.js');

function withLifetimeFlags(command: Command): Command {
  return command
    .option('--ttl <duration>', 'stop the environment after this long, even if it is busy (default: 24h)')
    .option('--idle <duration>', 'stop the environment after this long with nothing running (default: 1h)')
    .addOption(
      new Option(
        '--persistence <what>',
        'what to save when the environment ends; memory also keeps its processes (default: workspace)',
      ).choices(['ephemeral', 'workspace', 'snapshot', 'memory']),
    )
    .addOption(jsonFlag());
}

/** `writ env`, `writ template` and `writ volume`. */
export function declareEnvironmentCommands(program: Command): void {
  const env = program
    .command('env')
    .description('manage persistent environments, which keep a workspace between commands');
  const name = (): Option => new Option('--name <id>', 'the id of the new environment (default: generated)');
  const disk = (): Option => new Option('--disk <mb>', 'the disk limit (default: unchanged)');
  const filesOnly = (): Option =>
    new Option('--files-only', 'leave out the processes that persistence memory keeps');
  withLifetimeFlags(
    withSandboxFlags(
      gatewayCommand(env, 'create [file]', 'create an environment, from flags or from a request file'),
    ),
  )
    .addOption(name())
    .option('--run <id>', 'the run that owns the environment')
    .addOption(
      new Option('--kind <kind>', 'the kind of environment (default: code)').choices([
        'code',
        'browser',
        'desktop',
      ]),
    )
    .option('--profile <name>', 'the saved login for the browser')
    .option('--start <command>', 'run this in the background, also after each resume and fork')
    .option('--ready <command>', 'wait until this command exits 0 (repeatable)', repeated)
    .option('--ready-port <port>', 'wait until this port is open (repeatable)', repeated)
    .action(lazily(async () => (await loadEnv()).create));
  gatewayCommand(env, 'ls', 'list environments, newest first')
    .option('--all', 'include environments that have ended')
    .addOption(jsonFlag())
    .action(lazily(async () => (await loadEnv()).ls));
  gatewayCommand(env, 'get <id>', "print an environment's state, manifest and background processes")
    .addOption(jsonFlag())
    .action(lazily(async () => (await loadEnv()).get));
  gatewayCommand(
    env,
    'allow <id> <rule...>',
    "widen an environment's network, also for the commands that are running",
  )
    .addOption(jsonFlag())
    .action(lazily(async () => (await loadEnv()).allow));
  gatewayCommand(env, 'snapshot <id>', "save an environment's files, and leave it running")
    .addOption(filesOnly())
    .addOption(jsonFlag())
    .action(lazily(async () => (await loadEnv()).snapshot));
  withLifetimeFlags(gatewayCommand(env, 'fork <id>', 'create a new environment from the files of this one'))
    .addOption(name())
    .addOption(imageFlag())
    .addOption(isolationFlag())
    .addOption(disk())
    .addOption(filesOnly())
    .action(lazily(async () => (await loadEnv()).fork));
  gatewayCommand(env, 'pause <id>', "stop an environment's processes, save its files and free its sandbox")
    .addOption(filesOnly())
    .addOption(jsonFlag())
    .action(lazily(async () => (await loadEnv()).pause));
  withLifetimeFlags(gatewayCommand(env, 'resume <id>', 'restart an environment that was paused or reclaimed'))
    .addOption(imageFlag())
    .addOption(isolationFlag())
    .addOption(disk())
    .addOption(filesOnly())
    .action(lazily(async () => (await loadEnv()).resume));
  gatewayCommand(
    env,
    'destroy <id>',
    'end an environment, after saving what its persistence setting asks for',
  )
    .option('--discard', 'save nothing')
    .addOption(jsonFlag())
    .action(lazily(async () => (await loadEnv()).destroy));
  gatewayCommand(env, 'cp <source> <target>', 'copy a file or a folder in or out; one side is ID:PATH')
    .option('--all', 'when copying in, copy ignored files too')
    .option(
      '--force',
      "when copying out, overwrite files that you have changed; when copying in, replace the sandbox's .git",
    )
    .action(lazily(async () => (await import('./commands/env-cp.js')).cp));
  gatewayCommand(
    env,
    'shell <id> [command...]',
    'open a shell in an environment, or run a command there on this terminal',
  ).action(lazily(async () => (await import('./commands/env-shell.js')).shell));
  gatewayCommand(
    env,
    'forward <id> <[local:]port>',
    "forward a port on this machine's loopback to a port in an environment",
  ).action(lazily(async () => (await import('./commands/env-forward.js')).forward));

  const template = program.command('template').description('install dependencies once, for many sandboxes');
  withSandboxFlags(
    gatewayCommand(
      template,
      'build [file]',
      'run setup commands, and save the result as the next version of a template',
    ),
  )
    .option('--name <name[@version]>', "the template's name, with an optional version")
    .option('--setup <command>', 'a setup command; they run in order (repeatable)', repeated)
    .addOption(jsonFlag())
    .action(lazily(async () => (await import('./commands/template.js')).build));
  gatewayCommand(template, 'ls', 'list templates')
    .addOption(jsonFlag())
    .action(lazily(async () => (await import('./commands/template.js')).ls));

  const volume = program.command('volume').description('list and remove folders that outlive sandboxes');
  gatewayCommand(volume, 'ls', 'list volumes')
    .addOption(jsonFlag())
    .action(lazily(async () => (await import('./commands/volume.js')).ls));
  gatewayCommand(volume, 'rm <name>', 'remove a volume and its content').action(
    lazily(async () => (await import('./commands/volume.js')).rm),
  );
}
