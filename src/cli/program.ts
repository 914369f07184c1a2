import { Command, Option } from 'commander';
import { statuses } from '../shared/observation.js';
import { AGENT_LIMITS, gatewayCommand, jsonFlag, lazily, repeated, withSandboxFlags } from './declare.js';
import { declareEnvironmentCommands } from './program-environments.js';
import { declareGovernanceCommands } from './program-governance.js';
import { declareIntegrationCommands } from './program-integrations.js';
import { declareTargetCommands } from './program-targets.js';
import { version } from './version.js';

export const program = new Command('writ')
  .description("Runs an agent's actions in a sandbox, never twice, and checks that they worked.")
  .version(version)
  .option('--tenant <name>', "the tenant to act for (default: the token's own, locally `local`)")
  .enablePositionalOptions()
  .showHelpAfterError('(add --help for usage)')
  .exitOverride();

program.commandsGroup('Work:');
withSandboxFlags(
  gatewayCommand(
    program,
    'run <command...>',
    'run one command in a sandbox, stream its output and exit with its code',
  ),
)
  .usage('[options] -- <command...>')
  .option('--env <id>', 'run in this persistent environment (default: a fresh sandbox)')
  .option('--background', 'with --env, return as soon as the command has started')
  .option('-t, --tty', 'run the command in a terminal')
  .option('--apply', 'if the command and its --verify succeed, merge its changes into the --from folder')
  .option('--collect <glob>', 'save matching files as artifacts (repeatable)', repeated)
  .option('--out <dir>', 'write the artifacts into this folder')
  .option('--force', 'with --out, overwrite files that you have changed')
  .option(
    '--verify <command>',
    'a command that must exit 0 afterwards, run on a copy of the workspace (repeatable)',
    repeated,
  )
  .option('-i, --stdin', 'give stdin to the command; with -t on a terminal, type into the command as it runs')
  .option('--id <operationId>', 'the operation id; a second run with the same id returns the first result')
  .passThroughOptions()
  .action(lazily(async () => (await import('./commands/run.js')).run));
withSandboxFlags(
  gatewayCommand(
    program,
    'agent <name> [arguments...]',
    "run a coding agent's own CLI (claude, codex, gemini) in a sandbox, with its model key hidden",
  ),
  AGENT_LIMITS,
)
  .usage('<name> [options] [-- <arguments of the agent>]')
  .option('--name <id>', 'the id of the new environment (default: generated)')
  .option('--env <id>', 'go on in the environment of an earlier run (default: a new one)')
  .option('--apply', "merge the agent's changes into your folder, if the agent exits 0")
  .option('--keep', 'leave the environment running afterwards (the default on a terminal)')
  .option('--update', "install the agent's CLI again, to get its newest version")
  .action(lazily(async () => (await import('./commands/agent.js')).agent));
gatewayCommand(
  program,
  'diff <id>',
  'print what an operation or environment changed since --from, as a git patch',
)
  .option('--name-status', 'only list the files, each marked A (added), M (modified) or D (deleted)')
  .option('--json', 'list the files as JSON')
  .action(lazily(async () => (await import('./commands/diff.js')).diff));
gatewayCommand(
  program,
  'apply <id> [dir]',
  'merge those changes into a folder (default: the one they came from)',
)
  .option('--exclude <path>', 'leave this file or folder alone (repeatable)', repeated)
  .option('--check', 'only say what would change')
  .option('--branch <name>', 'make a branch of the commits made in the sandbox, and change no file')
  .option('--json', 'print the result as JSON')
  .action(lazily(async () => (await import('./commands/apply.js')).apply));
gatewayCommand(
  program,
  'submit <file>',
  'send a request (JSON or YAML; - for stdin) and wait for its Observation',
)
  .option('--no-wait', 'return as soon as the request is admitted, or needs an approval')
  .addOption(jsonFlag())
  .action(lazily(async () => (await import('./commands/submit.js')).submit));
gatewayCommand(program, 'verify <file>', 'run checks with no action')
  .addOption(jsonFlag())
  .action(lazily(async () => (await import('./commands/verify.js')).verify));
gatewayCommand(program, 'wait <id>', "wait for an operation's Observation")
  .addOption(jsonFlag())
  .action(lazily(async () => (await import('./commands/wait.js')).wait));
gatewayCommand(program, 'get <id>', "print an operation's current Observation")
  .option('--record', 'print the full record: who, where, when, usage, manifest')
  .addOption(jsonFlag())
  .action(lazily(async () => (await import('./commands/get.js')).get));
gatewayCommand(program, 'ls', 'list operations, newest first')
  .addOption(new Option('--status <status>').choices(statuses))
  .option('--target <name>', 'only operations that reach this target')
  .option('--since <when>', 'a duration such as 2h, or an ISO 8601 time')
  .option('--limit <count>', 'how many to list, up to 1000', '50')
  .addOption(jsonFlag())
  .action(lazily(async () => (await import('./commands/ls.js')).ls));
gatewayCommand(program, 'logs <id>', "print an operation's output")
  .option('-f, --follow', 'keep printing until the operation ends')
  .action(lazily(async () => (await import('./commands/logs.js')).logs));
gatewayCommand(program, 'cancel <id>', 'stop an operation, and confirm that every process is gone')
  .addOption(jsonFlag())
  .action(lazily(async () => (await import('./commands/cancel.js')).cancel));
gatewayCommand(
  program,
  'replay <id>',
  'run a sandbox action again from its recorded inputs, and show what differs',
)
  .option('--template <name[@version]>', 'replay on this template instead')
  .addOption(jsonFlag())
  .action(lazily(async () => (await import('./commands/replay.js')).replay));
gatewayCommand(program, 'capabilities', 'list the capabilities that writ.yaml defines')
  .addOption(jsonFlag())
  .action(lazily(async () => (await import('./commands/capabilities.js')).capabilities));
const artifact = program.command('artifact').description('get and put stored files');
gatewayCommand(artifact, 'get <uri>', "write an artifact's bytes to stdout").action(
  lazily(async () => (await import('./commands/artifact.js')).get),
);
gatewayCommand(artifact, 'put <file>', 'store a file (- for stdin) and print its URI').action(
  lazily(async () => (await import('./commands/artifact.js')).put),
);
const egress = program.command('egress').description('read the network requests of an operation');
gatewayCommand(egress, 'log <id>', "list an operation's network requests")
  .addOption(jsonFlag())
  .action(lazily(async () => (await import('./commands/egress.js')).log));
gatewayCommand(egress, 'suggest <id>', "print the allowlist that an operation's requests need")
  .option('--json', 'print JSON')
  .action(lazily(async () => (await import('./commands/egress.js')).suggest));

program.commandsGroup('Persistent state:');
declareEnvironmentCommands(program);

program.commandsGroup('Recovery:');
gatewayCommand(program, 'reconcile <id>', 'check the outcome of an unknown operation now')
  .addOption(jsonFlag())
  .action(lazily(async () => (await import('./commands/reconcile.js')).reconcile));
gatewayCommand(
  program,
  'resolve <id>',
  'record by hand the effect of an operation, where that is unknown or only reported',
)
  .addOption(new Option('--effect <effect>').choices(['applied', 'partial', 'none']).makeOptionMandatory())
  .requiredOption('--reason <text>', 'how you know what the effect was')
  .option('--result <json>', 'the result to record in place of the lost one')
  .option('--by <name>', 'who resolves it (default: your user name)')
  .addOption(jsonFlag())
  .action(lazily(async () => (await import('./commands/resolve.js')).resolve));
gatewayCommand(
  program,
  'compensate <id>',
  "undo a confirmed effect, once, by its request's recovery.compensation",
)
  .option('--dry-run', 'print the request that would be sent')
  .addOption(jsonFlag())
  .action(lazily(async () => (await import('./commands/compensate.js')).compensate));
program
  .command('sweep')
  .description('pick up orphaned and unknown operations, remove leftovers and apply retention, now')
  .addOption(jsonFlag())
  .action(lazily(async () => (await import('./commands/sweep.js')).sweep));

declareGovernanceCommands(program);
declareTargetCommands(program);
declareIntegrationCommands(program);

program.commandsGroup('This machine:');
program
  .command('up')
  .description('start the local stack in the background, and apply writ.yaml')
  .action(lazily(async () => (await import('./commands/up.js')).up));
program
  .command('down')
  .description('stop the local stack')
  .action(lazily(async () => (await import('./commands/down.js')).down));
program
  .command('status')
  .description("print the local stack's addresses and processes")
  .option('--json', 'print JSON, with the token')
  .action(lazily(async () => (await import('./commands/status.js')).status));
program
  .command('backup <folder>')
  .description("copy the local stack's state into a new folder, also while it runs")
  .action(lazily(async () => (await import('./commands/backup.js')).backup));
program
  .command('restore [folder]')
  .description('restore a backup into this home; the stack must be stopped')
  .option('--force', "move the home's existing state aside")
  .option('--ledger-only', 'make a PostgreSQL ledger safe to use, once its own tools have restored it')
  .action(lazily(async () => (await import('./commands/backup.js')).restore));
program
  .command('doctor')
  .description('check this machine, and say how to fix what is missing')
  .option('--json', 'print JSON')
  .action(lazily(async () => (await import('./commands/doctor.js')).doctor));
const image = program.command('image').description('build, list and remove the images that microVMs boot');
const images = () => import('./commands/image.js');
image
  .command('build [name]')
  .description("build an image from Debian's packages or from an OCI archive (default name: default)")
  .option('--package <name>', 'also install this Debian package (repeatable)', repeated)
  .option('--from-oci <archive>', 'take the root filesystem from this OCI or `docker save` archive')
  .option('--mirror <url>', "download Debian's packages from this mirror")
  .option('--security-mirror <url>', "download Debian's security updates from this mirror")
  .option('--update-kernel', 'download the newest kernel (default: the kernel of the last build)')
  .addOption(jsonFlag())
  .action(lazily(async () => (await images()).build));
image
  .command('list')
  .alias('ls')
  .description('list images, newest first')
  .addOption(jsonFlag())
  .action(lazily(async () => (await images()).list));
image
  .command('remove <image>')
  .alias('rm')
  .description('remove an image, by name or digest, unless a sandbox runs on it')
  .option('--yes', 'accept that what was saved from the image loses its packages and processes')
  .action(lazily(async () => (await images()).remove));
program
  .command('drill [names...]')
  .description("test this machine's safeguards, harmlessly, on a temporary stack (default: all thirteen)")
  .option('--json', 'print JSON')
  .action(lazily(async () => (await import('./commands/drill.js')).drill));
program
  .command('demo')
  .description('catch a false claim of success, then verify a real fix')
  .action(lazily(async () => (await import('./commands/demo.js')).demo));

program.commandsGroup('Many machines:');
program
  .command('gateway')
  .description('serve the HTTP API, in the foreground')
  .action(lazily(async () => (await import('./commands/serve.js')).gateway));
program
  .command('worker')
  .description('run a worker, in the foreground')
  .addOption(new Option('--role <role>').choices(['control', 'host']).makeOptionMandatory())
  .option('--health-port <port>', 'answer GET /healthz on this loopback port')
  .action(lazily(async () => (await import('./commands/serve.js')).worker));
const host = program.command('host').description('list, drain and retire the machines that run actions');
const hosts = () => import('./commands/host.js');
host
  .command('ls')
  .description('list hosts')
  .addOption(jsonFlag())
  .action(lazily(async () => (await hosts()).ls));
host
  .command('drain <host>')
  .description('stop scheduling work on a host, and wait for its operations to end')
  .option('--no-wait', 'return without waiting')
  .action(lazily(async () => (await hosts()).drain));
host
  .command('resume <host>')
  .description('resume scheduling work on a host')
  .action(lazily(async () => (await hosts()).resume));
host
  .command('forget <host>')
  .description('confirm that a host is stopped for good, so that its work can be settled')
  .action(lazily(async () => (await hosts()).forget));
