import { type Command, Option } from 'commander';
import { json, lazily, remote, repeated, withSandboxFlags } from './declare.js';

const loadEnv = (): Promise<typeof import('./commands/env.js')> => import('./commands/env.js');

function withLifeFlags(command: Command): Command {
  return command
    .option('--ttl <duration>', 'stop it after this long, whatever it is doing (default: 24h)')
    .option('--idle <duration>', 'stop it after this long with nothing running (default: 1h)')
    .addOption(new Option('--isolation <least>').choices(['namespaces', 'container', 'vm']))
    .addOption(json());
}

/** `writ env`, `writ template` and `writ volume`. */
export function declareEnvironmentCommands(program: Command): void {
  const env = program.command('env').description('keep one workspace over many steps');
  const name = (): Option => new Option('--name <id>', 'its id (default: one that Writ makes)');
  const disk = (): Option => new Option('--disk <mb>', 'default: as before');
  const image = (): Option => new Option('--image <name>', 'run it in this image, on Docker');
  withLifeFlags(
    withSandboxFlags(remote(env, 'create [file]', 'make an environment, from flags or from a request file')),
  )
    .addOption(name())
    .option('--run <id>', 'the run that owns it')
    .addOption(
      new Option('--kind <kind>', 'what it is for (default: code)').choices(['code', 'browser', 'desktop']),
    )
    .option('--profile <name>', 'the saved login of its browser')
    .addOption(
      new Option('--persistence <what>', 'what is saved at its end (default: workspace)').choices([
        'ephemeral',
        'workspace',
        'snapshot',
      ]),
    )
    .option('--start <command>', 'run this in the background, also after each resume and fork')
    .option('--ready <command>', 'it is ready once this exits 0 (repeatable)', repeated)
    .option('--ready-port <port>', 'it is ready once this port is open (repeatable)', repeated)
    .action(lazily(async () => (await loadEnv()).create));
  remote(env, 'ls', 'list environments, newest first')
    .option('--all', 'also those that have ended')
    .addOption(json())
    .action(lazily(async () => (await loadEnv()).ls));
  remote(env, 'get <id>', 'print its state, its manifest and what runs in it')
    .addOption(json())
    .action(lazily(async () => (await loadEnv()).get));
  remote(env, 'snapshot <id>', 'save its files, and leave it running')
    .addOption(json())
    .action(lazily(async () => (await loadEnv()).snapshot));
  withLifeFlags(remote(env, 'fork <id>', 'make another environment from its files'))
    .addOption(name())
    .addOption(image())
    .addOption(disk())
    .action(lazily(async () => (await loadEnv()).fork));
  remote(env, 'pause <id>', 'stop its processes, save its files and free its sandbox')
    .addOption(json())
    .action(lazily(async () => (await loadEnv()).pause));
  withLifeFlags(remote(env, 'resume <id>', 'bring back one that was paused or reclaimed'))
    .addOption(image())
    .addOption(disk())
    .action(lazily(async () => (await loadEnv()).resume));
  remote(env, 'destroy <id>', 'stop it, save what its persistence says, and end it')
    .option('--discard', 'save nothing')
    .addOption(json())
    .action(lazily(async () => (await loadEnv()).destroy));
  remote(env, 'cp <source> <target>', 'copy a file or a folder in or out; one side is ID:PATH')
    .option('--all', 'going in, copy ignored files too')
    .option(
      '--force',
      "coming out, overwrite files that you have changed; going in, replace the sandbox's .git",
    )
    .action(lazily(async () => (await import('./commands/env-cp.js')).cp));
  remote(env, 'shell <id> [command...]', 'open a shell in it, or run a command on this terminal').action(
    lazily(async () => (await import('./commands/env-shell.js')).shell),
  );
  remote(env, 'forward <id> <[local:]port>', "reach one of its ports on this machine's loopback").action(
    lazily(async () => (await import('./commands/env-forward.js')).forward),
  );

  const template = program.command('template').description('install dependencies once, for many sandboxes');
  withSandboxFlags(
    remote(template, 'build [file]', 'run set-up commands, and keep what they leave as the next version'),
  )
    .option('--name <name[@version]>')
    .option('--setup <command>', 'run in order (repeatable)', repeated)
    .addOption(json())
    .action(lazily(async () => (await import('./commands/template.js')).build));
  remote(template, 'ls', 'list templates')
    .addOption(json())
    .action(lazily(async () => (await import('./commands/template.js')).ls));

  const volume = program.command('volume').description('list and remove folders that outlive sandboxes');
  remote(volume, 'ls', 'list volumes')
    .addOption(json())
    .action(lazily(async () => (await import('./commands/volume.js')).ls));
  remote(volume, 'rm <name>', 'remove a volume and its content').action(
    lazily(async () => (await import('./commands/volume.js')).rm),
  );
}
