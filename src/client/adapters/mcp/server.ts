import { Server } from '@modelcontextprotocol/sdk/server/index.js';
import type { Transport } from '@modelcontextprotocol/sdk/shared/transport.js';
import {
  CallToolRequestSchema,
  type CallToolResult,
  ErrorCode,
  ListToolsRequestSchema,
  McpError,
} from '@modelcontextprotocol/sdk/types.js';
import { WritError } from '../../../shared/errors.js';
import type { JsonObject } from '../../../shared/json.js';
import { oneLine } from '../../../shared/text.js';
import type { WritClient } from '../../client.js';
import { capabilityTool } from './capability-tool.js';
import { note } from './plain-text.js';
import { McpSession, type SessionSettings } from './session.js';
import type { TargetCatalog } from './target-catalog.js';
import type { WritTool } from './tool.js';
import { inspectionTools, sandboxTools } from './tools.js';

const PROGRESS_EVERY_MS = 1000;

/** The clients that give the model a result's `structuredContent` in place of its text and images. */
const PREFERS_STRUCTURED_CONTENT = /claude|codex|copilot|opencode/i;

const INSTRUCTIONS = `Writ's own notes are in [brackets] after a tool's output. An operation's status is verified (checks passed afterwards), completed (it ran, unchecked), failed, rejected (nothing started), cancelled or unknown.
effectBasis says how its effect is known: observed by Writ, only reported by the target or an exit code, or stated by a person.
unknown means that it may have happened. Do not try it another way: check it with the operation tool, and tell the user if it stays unknown.
A capability that writes is safe to call again with the same arguments, also after a reconnect: its description says for how long, and the answer has duplicate: true.
So is any other tool that has the argument repeatOf. Set that argument only to have an effect a second time on purpose.
shell, files and browser run again on every call. Writ refuses a repeated write (write_in_doubt) only when it can see that it matches an earlier write whose outcome is unknown.
After approval_required, tell the user the approvalId, and make the same call again once it is approved.`;

/** The settings of `writ mcp`. */
export interface McpSettings {
  client: WritClient;
  sessionSettings: SessionSettings;
  version: string;
  /** Whether to leave out the sandbox tools (shell, files, browser and diff). Defaults to false. */
  onlyCapabilities?: boolean;
  /** The capabilities to serve. Defaults to all. */
  capabilityNames?: string[];
  catalog: TargetCatalog;
}

function errorResult({ failure }: WritError, { listing }: WritTool): CallToolResult {
  const text = note(`${failure.code}: ${failure.message}`);
  // A client checks any structured content against the tool's output schema.
  const structuredContent = listing.outputSchema ? undefined : { error: failure };
  return { isError: true, content: [{ type: 'text', text }], structuredContent };
}

/** Serves one MCP session, and resolves when the session has ended and has been cleaned up. */
export async function serveSession(
  transport: Transport,
  { client, sessionSettings, version, onlyCapabilities, capabilityNames, catalog }: McpSettings,
): Promise<void> {
  const session = new McpSession(client, sessionSettings);
  const server = new Server(
    { name: 'writ', version },
    { capabilities: { tools: {}, logging: {} }, instructions: INSTRUCTIONS },
  );
  let isClosed = false;
  const ownTools = async (): Promise<WritTool[]> => [
    ...(onlyCapabilities ? [] : sandboxTools),
    ...inspectionTools,
    ...(await client.listCapabilities())
      .filter(({ name }) => capabilityNames?.includes(name) ?? true)
      .map(capabilityTool),
  ];
  /** A target's tool has an underscore in its name, and no target is named `capability`. */
  const toolsToSearch = (name: string): Promise<WritTool[]> =>
    name.includes('_') && !name.startsWith('capability_') ? catalog.latest() : ownTools();

  server.setRequestHandler(ListToolsRequestSchema, async () => ({
    tools: (await Promise.all([ownTools(), catalog.refresh()])).flat().map(({ listing }) => listing),
  }));
  server.setRequestHandler(CallToolRequestSchema, async ({ params }, { signal, sendNotification }) => {
    const [tool, second] = (await toolsToSearch(params.name)).filter(
      ({ listing }) => listing.name === params.name,
    );
    if (!tool || second)
      throw new McpError(
        ErrorCode.InvalidParams,
        `No tool, or more than one, is named ${params.name}. List the tools.`,
      );
    const cancelled = new AbortController();
    // The MCP SDK also aborts a call just before it reports a closed connection. That must not cancel the
    // operation, so wait a microtask to see whether the connection closed.
    const onAbort = (): void => queueMicrotask(() => isClosed || cancelled.abort());
    if (signal.aborted) cancelled.abort();
    else signal.addEventListener('abort', onAbort);
    const progressToken = params._meta?.progressToken;
    let progress = 0;
    let message = 'Running';
    const onOutput = (text: string): void => {
      message = oneLine(text.trimEnd().slice(-200), 200);
    };
    const timer = setInterval(() => {
      if (progressToken === undefined) return;
      const notification = { progressToken, progress: ++progress, message };
      sendNotification({ method: 'notifications/progress', params: notification }).catch(() => {});
    }, PROGRESS_EVERY_MS);
    let result: CallToolResult;
    try {
      result = await tool.call((params.arguments ?? {}) as JsonObject, session, {
        signal: cancelled.signal,
        onOutput: progressToken === undefined ? undefined : onOutput,
      });
    } catch (error) {
      if (!(error instanceof WritError)) throw error;
      result = errorResult(error, tool);
    } finally {
      clearInterval(timer);
    }
    const wouldHideText = PREFERS_STRUCTURED_CONTENT.test(server.getClientVersion()?.name ?? '');
    return tool.hasPlainText && wouldHideText ? { ...result, structuredContent: undefined } : result;
  });

  await new Promise<void>((resolve, reject) => {
    server.onclose = () => {
      isClosed = true;
      resolve();
    };
    server.connect(transport).catch(reject);
  });
  await session.end();
}
