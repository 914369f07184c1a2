import type { Command } from 'commander';
import { gatewayCommand, jsonFlag, lazily } from './declare.js';

export function declareTargetCommands(program: Command): void {
  const target = program
    .command('target')
    .description('list, test and log in to targets, and review their tools');
  const load = () => import('./commands/target.js');
  gatewayCommand(target, 'ls', 'list the targets in writ.yaml')
    .addOption(jsonFlag())
    .action(lazily(async () => (await load()).ls));
  gatewayCommand(
    target,
    'test <name>',
    'connect, list what is offered, and say which writes cannot be recovered',
  )
    .option('--user <id>', "use this user's credentials")
    .option('--json', 'print JSON')
    .action(lazily(async () => (await import('./commands/target-test.js')).test));
  gatewayCommand(
    target,
    'accept <name> [tools...]',
    'show how held tools have changed, and let agents use them',
  )
    .option('--user <id>', "list the tools with this user's credentials")
    .action(lazily(async () => (await load()).accept));
  const loadLogin = () => import('./commands/target-login.js');
  gatewayCommand(target, 'login <name>', 'log in to a target by OAuth, in a browser')
    .option('--user <id>', 'only for requests on behalf of this user')
    .option('--scope <scopes>', 'the scopes to ask for, separated by spaces')
    .option('--no-open', 'only print the link')
    .action(lazily(async () => (await loadLogin()).login));
  gatewayCommand(target, 'logout <name>', "remove a target's login, and revoke its tokens")
    .option('--user <id>', "remove this user's login")
    .action(lazily(async () => (await loadLogin()).logout));
}
