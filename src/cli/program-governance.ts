import { type Command, Option } from 'commander';
import { roles } from '../shared/record.js';
import { gatewayCommand, jsonFlag, lazily, repeated } from './declare.js';

const publicKey = (): Option => new Option('--key <file>', 'the public key, as `writ audit key` prints it');

export function declareGovernanceCommands(program: Command): void {
  program.commandsGroup('Access:');
  gatewayCommand(program, 'console', 'open the web console, with a link that logs in once')
    .option('--no-open', 'only print the link')
    .option('--approver <name>', 'print a link that logs this person in as an approver')
    .action(lazily(async () => (await import('./commands/console.js')).openConsole));
  declareAccess(program);
  declareCredentials(program);
  program.commandsGroup('Audit:');
  declareAudit(program);
  program.commandsGroup("A tenant's data:");
  gatewayCommand(
    program,
    'export [folder]',
    "write a tenant's ledger, artifacts and snapshots as plain files",
  )
    .option('--out <folder>', 'the same as [folder]')
    .action(lazily(async () => (await import('./commands/export.js')).exportTenant));
  gatewayCommand(
    program,
    'purge',
    'delete all data of the tenant that --tenant names, and print a signed list of what was deleted',
  )
    .option('--yes', 'do not ask for confirmation')
    .action(lazily(async () => (await import('./commands/purge.js')).purge));
}

function declareAccess(program: Command): void {
  const approvals = program.command('approvals').description('approve or deny requests that need a person');
  const loadApprovals = () => import('./commands/approvals.js');
  gatewayCommand(approvals, 'ls', 'list pending approvals')
    .option('--all', 'include decided and expired approvals')
    .addOption(jsonFlag())
    .action(lazily(async () => (await loadApprovals()).ls));
  gatewayCommand(approvals, 'show <id>', 'print exactly what will run, and who asked for it')
    .addOption(jsonFlag())
    .action(lazily(async () => (await loadApprovals()).show));
  gatewayCommand(approvals, 'approve <id>', 'allow this one request to run')
    .option('--reason <text>', 'a reason to record with the decision')
    .addOption(jsonFlag())
    .action(lazily(async () => (await loadApprovals()).approve));
  gatewayCommand(approvals, 'deny <id>', 'deny a request, or withdraw its approval')
    .option('--reason <text>', 'a reason to show the requester')
    .addOption(jsonFlag())
    .action(lazily(async () => (await loadApprovals()).deny));
  gatewayCommand(approvals, 'lift <id>', 'let an agent ask again for a call that was denied')
    .addOption(jsonFlag())
    .action(lazily(async () => (await loadApprovals()).lift));
  gatewayCommand(
    program.command('policy').description('test the Cedar policy'),
    'test <file>',
    "evaluate a request, or a list of cases, against writ.yaml's policy; needs no running stack",
  )
    .option('--policy <file>', 'use this Cedar file instead (repeatable)', repeated)
    .addOption(jsonFlag())
    .action(lazily(async () => (await import('./commands/policy.js')).test));
  const ticket = program.command('ticket').description('issue and revoke tickets');
  gatewayCommand(ticket, 'issue <file>', 'print a ticket for a request')
    .option('--ttl <duration>', 'how long the ticket can be used to start work', '15m')
    .action(lazily(async () => (await import('./commands/ticket.js')).issue));
  gatewayCommand(
    ticket,
    'revoke <ticket>',
    'revoke a ticket, given whole or by its id, and cancel its operation',
  ).action(lazily(async () => (await import('./commands/ticket.js')).revoke));
}

function declareCredentials(program: Command): void {
  const secret = program.command('secret').description('store the secrets that targets use');
  const user = (): Option => new Option('--user <id>', 'only for requests on behalf of this user');
  gatewayCommand(secret, 'set <name>', 'store the value on stdin, or ask for it')
    .addOption(user())
    .action(lazily(async () => (await import('./commands/secret.js')).set));
  gatewayCommand(secret, 'ls', 'list secrets, without their values')
    .addOption(jsonFlag())
    .action(lazily(async () => (await import('./commands/secret.js')).ls));
  gatewayCommand(secret, 'rm <name>', 'remove a secret')
    .addOption(user())
    .action(lazily(async () => (await import('./commands/secret.js')).rm));
  const profile = program.command('profile').description("manage browsers' saved logins");
  const profiles = () => import('./commands/profile.js');
  gatewayCommand(profile, 'ls', 'list profiles, without their content')
    .addOption(jsonFlag())
    .action(lazily(async () => (await profiles()).ls));
  gatewayCommand(profile, 'import <name> <file>', "store a login from Playwright's storage state")
    .addOption(user())
    .option('--ttl <duration>', 'how long the profile is valid (default: browser.profileTtl)')
    .action(lazily(async () => (await profiles()).importProfile));
  gatewayCommand(
    profile,
    'revoke <name>',
    "delete a profile's content, and refuse every later use of its name",
  )
    .addOption(user())
    .action(lazily(async () => (await profiles()).revoke));
  gatewayCommand(profile, 'rm <name>', 'remove a profile, so that its name can be used again')
    .addOption(user())
    .action(lazily(async () => (await profiles()).rm));
  const token = program.command('token').description('create and revoke API tokens');
  const tokens = () => import('./commands/token.js');
  gatewayCommand(token, 'create', 'print a new API token')
    .addOption(new Option('--role <role>').choices(roles).default('runtime'))
    .option('--name <name>', 'who the token belongs to, for approvals and the audit log')
    .action(lazily(async () => (await tokens()).create));
  gatewayCommand(token, 'ls', 'list tokens, without their values')
    .addOption(jsonFlag())
    .action(lazily(async () => (await tokens()).ls));
  gatewayCommand(token, 'revoke <id>', 'revoke a token').action(lazily(async () => (await tokens()).revoke));
  token
    .command('owner')
    .description("print this installation's owner token")
    .action(lazily(async () => (await tokens()).owner));
  const key = program.command('key').description('generate, read and rotate keys');
  key
    .command('ls')
    .description("print the public keys, and a ticket's issuer and audience")
    .action(lazily(async () => (await import('./commands/key.js')).ls));
  key
    .command('generate <folder>')
    .description(
      "write a new installation's keys and owner token, to hand out to many machines; keeps files that exist",
    )
    .option('--rotate-audit', "add a new key to the folder's audit-key.json instead")
    .action(lazily(async () => (await import('./commands/key.js')).generate));
  key
    .command('rotate')
    .description('sign tickets with a new key; tickets already issued stay valid until they expire')
    .addOption(
      new Option('--revoke', 'also revoke the tickets already issued, and cancel their operations').conflicts(
        'audit',
      ),
    )
    .option('--audit', 'rotate the key of receipts and checkpoints instead')
    .action(lazily(async () => (await import('./commands/key.js')).rotate));
}

function declareAudit(program: Command): void {
  const audit = program.command('audit').description('read and verify the audit log');
  const loadAudit = () => import('./commands/audit.js');
  gatewayCommand(audit, 'ls', 'list entries, oldest first')
    .option('--operation <id>', 'only the entries of this operation')
    .addOption(jsonFlag())
    .action(lazily(async () => (await loadAudit()).ls));
  gatewayCommand(
    audit,
    'verify [file]',
    'find an edited, dropped or reordered entry, in the live log or an exported one',
  )
    .option('--checkpoint <file>', 'also detect a truncated or rewritten log (repeatable)', repeated)
    .addOption(publicKey())
    .addOption(jsonFlag())
    .action(lazily(async () => (await loadAudit()).verify));
  gatewayCommand(
    audit,
    'checkpoint',
    "print a signed checkpoint of the log's head, to keep elsewhere",
  ).action(lazily(async () => (await loadAudit()).checkpoint));
  gatewayCommand(audit, 'export', 'print the whole log as JSON Lines').action(
    lazily(async () => (await loadAudit()).exportLog),
  );
  gatewayCommand(audit, 'key', 'print the public key of receipts and checkpoints').action(
    lazily(async () => (await loadAudit()).key),
  );
  const receipt = program.command('receipt').description("get and verify a finished operation's receipt");
  const receipts = () => import('./commands/receipt.js');
  gatewayCommand(receipt, 'get <id>', 'print the receipt')
    .option('--out <folder>', 'write the receipt and its artifacts into this folder instead')
    .option('--force', 'with --out, overwrite files that you have changed')
    .action(lazily(async () => (await receipts()).get));
  receipt
    .command('verify <file>')
    .description("check a receipt and its artifacts, or a purge's list; needs no running stack")
    .addOption(publicKey())
    .option(
      '--artifacts <folder>',
      "where the artifacts are (default: beside the receipt, else this home's store)",
    )
    .addOption(jsonFlag())
    .action(lazily(async () => (await receipts()).verify));
}
