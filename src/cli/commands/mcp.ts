import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { Elicitation } from '../../client/adapters/mcp/elicitation.js';
import { listen } from '../../client/adapters/mcp/http.js';
import type { McpSettings } from '../../client/adapters/mcp/server.js';
import { serveOverStdio } from '../../client/adapters/mcp/stdio.js';
import { TargetCatalog } from '../../client/adapters/mcp/target-catalog.js';
import { routeFields } from '../../request/request.js';
import { messageOf } from '../../shared/errors.js';
import { asJson } from '../../shared/json.js';
import { recordCreation } from '../copy/baseline.js';
import { printLines } from '../print.js';
import { prepareSandboxRequest } from '../sandbox-draft.js';
import { numberOf, type SandboxOptions } from '../sandbox-flags.js';
import { usageError } from '../usage-error.js';
import { version } from '../version.js';

interface McpOptions extends SandboxOptions {
  http?: string | true;
  env?: string;
  subject: string;
  user?: string;
  profile?: string;
  onlyCapabilities?: boolean;
  elicitation: boolean;
  tools?: string[];
  capability?: string[];
}

async function settingsOf(options: McpOptions): Promise<McpSettings> {
  // `others` gets the flags that describe a new environment, such as --from. They conflict with --env.
  const {
    env: environmentId,
    tenant,
    subject,
    user,
    timeout,
    http,
    onlyCapabilities,
    elicitation,
    tools = [],
    capability: chosen,
    ...others
  } = options;
  if (environmentId && Object.keys(others).length > 0)
    throw usageError('--env takes an environment as it is, so drop the flags that describe a new one');
  const identity = { subject, onBehalfOf: user };
  const commandFields = {
    actionType: 'environment',
    actionPayload: { op: 'create' },
    environment: { profile: options.profile },
    identity,
  };
  const { client, draft, sent } = await prepareSandboxRequest(undefined, options, commandFields);
  // Make one call now, so that a wrong token or id is reported to the operator instead of to the model.
  const known = (await client.listCapabilities()).map(({ name }) => name);
  if (environmentId) await client.environment(environmentId);
  const unknown = chosen?.find((name) => !known.includes(name));
  if (unknown !== undefined)
    throw usageError(
      `--capability: there is no capability "${unknown}" (there are: ${known.join(', ') || 'none'})`,
    );
  const report = (message: string): void => void printLines([`writ: ${message}`], 'stderr');
  const catalog = await TargetCatalog.open(client, tools, identity, report);
  const { timeoutMs, ...create } = asJson(draft);
  return {
    client,
    version,
    onlyCapabilities,
    capabilityNames: chosen,
    catalog,
    elicitation: elicitation ? new Elicitation(client) : undefined,
    sessionSettings: {
      identity,
      create,
      environmentId,
      timeoutMs: routeFields.timeoutMs.parse(timeoutMs),
      async onCreated(created) {
        await recordCreation(client, created, sent);
        if (options.from === undefined || created.error) return;
        const id = created.result?.environmentId;
        const hint = `\`writ diff ${id}\` shows this session's changes, and \`writ apply ${id}\` brings them home.`;
        await printLines([`writ: ${hint}`], 'stderr');
      },
    },
  };
}

export async function mcp(options: McpOptions): Promise<void> {
  const port = options.http === true ? 0 : numberOf(options.http, '--http');
  const key = process.env.WRIT_MCP_KEY || randomBytes(24).toString('base64url');
  if (port !== undefined && !(Number.isInteger(port) && port < 65_536))
    throw usageError(`--http: ${port} is not a port`);
  if (!/^[\w-]{16,}$/.test(key))
    throw usageError('WRIT_MCP_KEY must be at least 16 letters, digits, "_" or "-"');
  const settings = await settingsOf(options);
  const stopped = Promise.race([once(process, 'SIGTERM'), once(process, 'SIGINT')]);
  if (port === undefined) {
    await serveOverStdio(settings, stopped);
    exitNow();
  }
  const listener = await listen(
    port,
    key,
    settings,
    (error) => void printLines([`writ: ${messageOf(error)}`], 'stderr'),
  );
  await printLines([listener.url]);
  await stopped;
  await listener.close();
  exitNow();
}

/** Exits without waiting for pending capability calls, which continue in Writ without this process. */
function exitNow(): never {
  process.exit();
}
