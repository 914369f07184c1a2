import { Argument, type Command, Option } from 'commander';
import { gatewayCommand, lazily, repeated, withSandboxFlags } from './declare.js';

export function declareIntegrationCommands(program: Command): void {
  program.commandsGroup('For other tools:');
  withSandboxFlags(
    gatewayCommand(
      program,
      'mcp',
      "give an MCP client a sandbox, a browser, capabilities and targets' tools",
    ),
  )
    .option('--http [port]', 'serve Streamable HTTP on loopback, and print its URL (default: stdio)')
    .option('--env <id>', 'use this persistent environment (default: a new one for each session)')
    .option('--subject <name>', 'who is acting, for policy and the audit log', 'mcp')
    .option('--user <id>', 'the user on whose behalf the agent acts')
    .option('--profile <name>', "the browser's saved login")
    .option('--tools <target>', 'serve the tools of this MCP or OpenAPI target (repeatable)', repeated)
    .option('--capability <name>', 'serve only this capability (repeatable; default: all)', repeated)
    .option('--only-capabilities', 'offer no shell, files or browser')
    .option('--no-elicitation', 'never ask for an approval through the MCP client')
    .action(lazily(async () => (await import('./commands/mcp.js')).mcp));
  program
    .command('schema')
    .description('print the JSON Schema of a request file or of writ.yaml, or the OpenAPI document')
    .addArgument(new Argument('<which>').choices(['request', 'config', 'openapi']))
    .action(lazily(async () => (await import('./commands/schema.js')).schema));
  gatewayCommand(
    program,
    'report [file]',
    'write one HTML page of charts on how operations went (default: writ-report.html)',
  )
    .option('--out <file>', 'the same as [file]')
    .option('--since <time>', 'a duration such as 24h, or a date', '7d')
    .option('--until <time>', 'a duration or a date, like --since (default: now)')
    .addOption(new Option('--risk <risk>').choices(['low', 'medium', 'high']))
    .addOption(
      new Option('--all-tenants', "report on every tenant; needs the owner's token").conflicts('tenant'),
    )
    .option('--json', 'print the figures as JSON instead')
    .action(lazily(async () => (await import('./commands/report.js')).report));
}
