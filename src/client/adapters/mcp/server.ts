import { Server } from '@modelcontextprotocol/sdk/server/index.js';
import type { Transport } from '@modelcontextprotocol/sdk/shared/transport.js';
import {
  CallToolRequestSchema,
  ErrorCode,
  ListToolsRequestSchema,
  McpError,
} from '@modelcontextprotocol/sdk/types.js';
import { WritError } from '../../../shared/errors.js';
import type { JsonObject } from '../../../shared/json.js';
import { oneLine } from '../../../shared/text.js';
import type { WritClient } from '../../client.js';
import { capabilityTool } from './capability-tool.js';
import { type Bounds, McpSession } from './session.js';
import { lookingTools, sandboxTools, type WritTool } from './tools.js';

const PROGRESS_EVERY_MS = 1000;

const INSTRUCTIONS = `Each tool gives an Observation. Its status is verified (checks passed afterwards), completed (it ran, unchecked), failed, rejected (nothing started), cancelled or unknown.
effectBasis says how its effect is known: observed by Writ, only reported by the target or an exit code, or stated by a person.
unknown means that it may have happened. Do not try it another way: look again with the operation tool, and tell the user if it stays unknown.
A capability that writes is safe to call again with the same arguments, also after a reconnect: its description says for how long, and the answer has duplicate: true.
shell, files and browser run anew on each call. Writ only refuses a write that it can see is the same as one in doubt, with write_in_doubt.
After approval_required, tell the user the approvalId, and make the same call again once it is approved.`;

export interface McpSettings {
  client: WritClient;
  bounds: Bounds;
  version: string;
  /** Offers no sandbox. */
  onlyCapabilities?: boolean;
}

/** Serves one session, and resolves once that has ended and is cleared away. */
export async function serveSession(
  transport: Transport,
  { client, bounds, version, onlyCapabilities }: McpSettings,
): Promise<void> {
  const session = new McpSession(client, bounds);
  const server = new Server(
    { name: 'writ', version },
    { capabilities: { tools: {}, logging: {} }, instructions: INSTRUCTIONS },
  );
  let isClosed = false;
  const tools = async (): Promise<WritTool[]> => [
    ...(onlyCapabilities ? [] : sandboxTools),
    ...lookingTools,
    ...(await client.listCapabilities()).map(capabilityTool),
  ];

  server.setRequestHandler(ListToolsRequestSchema, async () => ({
    tools: (await tools()).map(({ listing }) => listing),
  }));
  server.setRequestHandler(CallToolRequestSchema, async ({ params }, { signal, sendNotification }) => {
    const [tool, second] = (await tools()).filter(({ listing }) => listing.name === params.name);
    if (!tool || second)
      throw new McpError(ErrorCode.InvalidParams, `No one tool is named ${params.name}. List the tools.`);
    const cancelled = new AbortController();
    // The SDK also aborts a call just before it reports a closed connection, which is no cancel.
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
      const news = { progressToken, progress: ++progress, message };
      sendNotification({ method: 'notifications/progress', params: news }).catch(() => {});
    }, PROGRESS_EVERY_MS);
    try {
      return await tool.call((params.arguments ?? {}) as JsonObject, session, {
        signal: cancelled.signal,
        onOutput: progressToken === undefined ? undefined : onOutput,
      });
    } catch (error) {
      if (!(error instanceof WritError)) throw error;
      return { isError: true, content: [{ type: 'text', text: JSON.stringify({ error: error.failure }) }] };
    } finally {
      clearInterval(timer);
    }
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
