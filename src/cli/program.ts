import { createRequire } from 'node:module';
import { Command, Option } from 'commander';
import { statuses } from '../shared/observation.js';
import { roles } from '../shared/record.js';
import { json, lazily, remote, repeated, withSandboxFlags } from './declare.js';
import { declareLasting } from './program-lasting.js';

export const program = new Command('writ')
  .description("Runs an agent's actions in a sandbox, never twice, and checks that they worked.")
  .version(createRequire(import.meta.url)('../../package.json').version)
  .option('--tenant <name>', "the tenant to act for (default: the token's own, locally `local`)")
  .enablePositionalOptions()
  .showHelpAfterError('(add --help for usage)')
  .exitOverride();

program.commandsGroup('Work:');
withSandboxFlags(
  remote(
    program,
    'run <command...>',
    'run one command in a sandbox, stream its output and exit with its code',
  ),
)
  .usage('[options] -- <command...>')
  .option('--env <id>', 'run in this lasting environment (default: a fresh sandbox)')
  .option('--background', 'with --env, return once it has started')
  .option('-t, --tty', 'give it a terminal')
  .option('--collect <glob>', 'save matching files as artifacts (repeatable)', repeated)
  .option('--out <dir>', 'write the artifacts into this folder')
  .option('--verify <command>', 'must exit 0 afterwards, on a copy of the workspace (repeatable)', repeated)
  .option('-i, --stdin', 'read stdin to its end and give it to the command')
  .option('--id <operationId>', 'running the same id again repeats nothing')
  .passThroughOptions()
  .action(lazily(async () => (await import('./commands/run.js')).run));
remote(program, 'submit <file>', 'send a request (JSON or YAML; - for stdin) and wait for its Observation')
  .option('--no-wait', 'answer as soon as it is admitted')
  .addOption(json())
  .action(lazily(async () => (await import('./commands/submit.js')).submit));
remote(program, 'verify <file>', 'run checks with no action')
  .addOption(json())
  .action(lazily(async () => (await import('./commands/verify.js')).verify));
remote(program, 'wait <id>', "wait for an operation's Observation")
  .addOption(json())
  .action(lazily(async () => (await import('./commands/wait.js')).wait));
remote(program, 'get <id>', "print an operation's Observation as it stands")
  .option('--record', 'print the full record: who, where, when, usage, manifest')
  .addOption(json())
  .action(lazily(async () => (await import('./commands/get.js')).get));
remote(program, 'ls', 'list operations, newest first')
  .addOption(new Option('--status <status>').choices(statuses))
  .option('--target <name>')
  .option('--since <when>', 'a duration such as 2h, or an ISO 8601 time')
  .option('--limit <count>', 'at most 1000', '50')
  .addOption(json())
  .action(lazily(async () => (await import('./commands/ls.js')).ls));
remote(program, 'logs <id>', "print an operation's output")
  .option('-f, --follow', 'go on until it ends')
  .action(lazily(async () => (await import('./commands/logs.js')).logs));
remote(program, 'cancel <id>', 'stop an operation, and confirm that every process is gone')
  .addOption(json())
  .action(lazily(async () => (await import('./commands/cancel.js')).cancel));
remote(program, 'replay <id>', 'run a sandbox action again from its recorded inputs, and show what differs')
  .option('--template <name[@version]>', 'try it on this template')
  .addOption(json())
  .action(lazily(async () => (await import('./commands/replay.js')).replay));
remote(program, 'capabilities', 'list the capabilities that writ.yaml defines')
  .addOption(json())
  .action(lazily(async () => (await import('./commands/capabilities.js')).capabilities));
const artifact = program.command('artifact').description('get and put stored files');
remote(artifact, 'get <uri>', "write an artifact's bytes to stdout").action(
  lazily(async () => (await import('./commands/artifact.js')).get),
);
remote(artifact, 'put <file>', 'store a file (- for stdin) and print its URI').action(
  lazily(async () => (await import('./commands/artifact.js')).put),
);
const egress = program.command('egress').description('read what an operation asked of the network');
remote(egress, 'log <id>', 'list its requests')
  .addOption(json())
  .action(lazily(async () => (await import('./commands/egress.js')).log));
remote(egress, 'suggest <id>', 'print the allowlist that its requests need')
  .option('--json', 'print JSON')
  .action(lazily(async () => (await import('./commands/egress.js')).suggest));

program.commandsGroup('What lasts:');
declareLasting(program);

program.commandsGroup('Recovery:');
remote(program, 'reconcile <id>', 'look now at an operation that is unknown')
  .addOption(json())
  .action(lazily(async () => (await import('./commands/reconcile.js')).reconcile));
remote(program, 'resolve <id>', 'say by hand what became of an operation that is unknown')
  .addOption(new Option('--effect <effect>').choices(['applied', 'partial', 'none']).makeOptionMandatory())
  .requiredOption('--reason <text>', 'how you know')
  .option('--result <json>', 'stands in for the lost result')
  .option('--by <name>', 'who says so (default: your user name)')
  .addOption(json())
  .action(lazily(async () => (await import('./commands/resolve.js')).resolve));
remote(program, 'compensate <id>', "undo a confirmed effect, once, by its request's recovery.compensation")
  .option('--dry-run', 'print the request that would be sent')
  .addOption(json())
  .action(lazily(async () => (await import('./commands/compensate.js')).compensate));
program
  .command('sweep')
  .description('pick up orphaned and unknown operations, remove leftovers and apply retention, now')
  .addOption(json())
  .action(lazily(async () => (await import('./commands/sweep.js')).sweep));

program.commandsGroup('Authority:');
const secret = program.command('secret').description('store the secrets that targets use');
const user = (): Option => new Option('--user <id>', 'only for requests on behalf of this user');
remote(secret, 'set <name>', 'store the value on stdin, or ask for it')
  .addOption(user())
  .action(lazily(async () => (await import('./commands/secret.js')).set));
remote(secret, 'ls', 'list secrets, without their values')
  .addOption(json())
  .action(lazily(async () => (await import('./commands/secret.js')).ls));
remote(secret, 'rm <name>', 'remove a secret')
  .addOption(user())
  .action(lazily(async () => (await import('./commands/secret.js')).rm));
const ticket = program.command('ticket').description('issue and revoke tickets');
remote(ticket, 'issue <file>', 'print a ticket for a request')
  .option('--ttl <duration>', 'how long it may start work', '15m')
  .action(lazily(async () => (await import('./commands/ticket.js')).issue));
remote(ticket, 'revoke <ticket>', 'revoke a ticket, given whole or by its id').action(
  lazily(async () => (await import('./commands/ticket.js')).revoke),
);
remote(program.command('token').description('create API tokens'), 'create', 'print a new API token')
  .addOption(new Option('--role <role>').choices(roles).default('runtime'))
  .action(lazily(async () => (await import('./commands/token.js')).create));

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
  .command('doctor')
  .description('name what is missing, and the command that mends it')
  .option('--json', 'print JSON')
  .action(lazily(async () => (await import('./commands/doctor.js')).doctor));
program
  .command('demo')
  .description('catch a false claim of success, then verify a real fix')
  .action(lazily(async () => (await import('./commands/demo.js')).demo));
