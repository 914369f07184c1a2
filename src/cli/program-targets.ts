import type { Command } from 'commander';
import { gatewayCommand, jsonFlag, lazily } from './declare.js';

export function declareTargetCommands(program: Command): void {
  const target = program.command('target').description('list and test targets, and review their tools');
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
}
