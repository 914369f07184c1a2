import {
  type CallToolResult,
  CLIENT_CAPABILITIES_META_KEY,
  CLIENT_INFO_META_KEY,
  type InputRequiredResult,
  ProtocolError,
  ProtocolErrorCode,
  SdkError,
  SdkErrorCode,
  Server,
  type ServerContext,
  type Tool,
} from '@modelcontextprotocol/server';
import { WritError } from '../../../shared/errors.js';
import { isObject, type JsonObject } from '../../../shared/json.js';
import { oneLine } from '../../../shared/text.js';
import type { WritClient } from '../../client.js';
import type { ExecuteOptions } from '../../execute.js';
import { capabilityTool } from './capability-tool.js';
import type { Elicitation } from './elicitation.js';
import { note } from './plain-text.js';
import type { McpSession, SessionSettings } from './session.js';
import type { TargetCatalog } from './target-catalog.js';
import type { WritTool } from './tool.js';
import { inspectionTools, sandboxTools } from './tools.js';

const PROGRESS_EVERY_MS = 1000;

/**
 * The coding agents. They give the model a result's `structuredContent` in place of its text and images, and may
 * decline every form by themselves when they run with no person.
 */
const CODING_AGENTS = /claude|codex|copilot|opencode/i;

const INSTRUCTIONS = `Writ's own notes are in [brackets] after a tool's output. An operation's status is verified (checks passed afterwards), completed (it ran, unchecked), failed, rejected (nothing started), cancelled or unknown.
effectBasis says how its effect is known: observed by Writ, only reported by the target or an exit code, or stated by a person.
unknown means that it may have happened. Do not try it another way: check it with the operation tool, and tell the user if it stays unknown.
A capability that writes is safe to call again with the same arguments, also after a reconnect: its description says for how long, and the answer has duplicate: true.
So is any other tool that has the argument repeatOf. Set that argument only to have an effect a second time on purpose.
shell, files and browser run again on every call. Writ refuses a repeated write (write_in_doubt) only when it can see that it matches an earlier write whose outcome is unknown.
After approval_required, give the user the link, and make the same call again once it is approved. A denial is final.`;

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
  /** Absent if no approval is asked for through the client. */
  elicitation?: Elicitation;
}

function errorResult({ failure }: WritError, { listing }: WritTool): CallToolResult {
  const text = note(`${failure.code}: ${failure.message}`);
  // A client checks any structured content against the tool's output schema.
  const structuredContent = listing.outputSchema ? undefined : { error: failure };
  return { isError: true, content: [{ type: 'text', text }], structuredContent };
}

/** Decides in which session a tool runs. */
export interface ToolHost {
  listingOf(tool: WritTool): Tool;
  /** `earlier` is the result of this same call from before its approval was decided. */
  call(
    tool: WritTool,
    given: JsonObject,
    options: ExecuteOptions,
    earlier?: CallToolResult,
  ): Promise<CallToolResult>;
}

/** For a client whose connection is its session. */
export const inSession = (session: McpSession): ToolHost => ({
  listingOf: ({ listing }) => listing,
  call: (tool, given, options) => tool.call(given, session, options),
});

/**
 * The signal that cancels a call's operation. A closed connection cancels only a sandbox tool. Any other call keeps
 * running, so that a client that reconnects and repeats the call gets its result.
 */
function cancelSignalOf(tool: WritTool, signal: AbortSignal): AbortSignal {
  if (sandboxTools.includes(tool)) return signal;
  const cancelled = new AbortController();
  const onAbort = (): void => {
    const { reason } = signal;
    if (!(reason instanceof SdkError && reason.code === SdkErrorCode.ConnectionClosed)) cancelled.abort();
  };
  if (signal.aborted) onAbort();
  else signal.addEventListener('abort', onAbort);
  return cancelled.signal;
}

/** From 2026-07-28 a client names itself in each request, and before that in the handshake. */
function clientNameOf(server: Server, { mcpReq }: ServerContext): string {
  const info =
    (mcpReq.envelope as JsonObject | undefined)?.[CLIENT_INFO_META_KEY] ?? server.getClientVersion();
  return isObject(info) ? String(info.name) : '';
}

/** Whether the revision lets a server send requests. 2026-07-28 does not. Revisions are dates. */
const sendsRequests = (server: Server): boolean =>
  (server.getNegotiatedProtocolVersion() ?? '') < '2026-07-28';

/** Whether the client can show a form. One that names no mode of elicitation can. */
function showsForms(server: Server, { mcpReq }: ServerContext): boolean {
  const declared =
    (mcpReq.envelope as JsonObject | undefined)?.[CLIENT_CAPABILITIES_META_KEY] ??
    server.getClientCapabilities();
  const modes = isObject(declared) ? declared.elicitation : undefined;
  return isObject(modes) && ('form' in modes || !('url' in modes));
}

/** Makes a server for one connection or one request, in any revision. */
export function createMcpServer(
  { client, version, onlyCapabilities, capabilityNames, catalog, elicitation }: McpSettings,
  host: ToolHost,
): Server {
  const server = new Server(
    { name: 'writ', version },
    { capabilities: { tools: {}, logging: {} }, instructions: INSTRUCTIONS },
  );
  const builtInTools = [...(onlyCapabilities ? [] : sandboxTools), ...inspectionTools];
  const capabilityTools = async (): Promise<WritTool[]> =>
    (await client.listCapabilities())
      .filter(({ name }) => capabilityNames?.includes(name) ?? true)
      .map(capabilityTool);
  /** A target's tool has an underscore in its name, and no target is named `capability`. */
  async function toolsToSearch(name: string): Promise<WritTool[]> {
    if (name.startsWith('capability_')) return capabilityTools();
    return name.includes('_') ? catalog.latest() : builtInTools;
  }

  server.setRequestHandler('tools/list', async () => ({
    tools: (await Promise.all([builtInTools, capabilityTools(), catalog.refresh()]))
      .flat()
      .map((tool) => host.listingOf(tool)),
  }));
  server.setRequestHandler('tools/call', async ({ params }, context) => {
    const { signal, notify } = context.mcpReq;
    const [tool, second] = (await toolsToSearch(params.name)).filter(
      ({ listing }) => listing.name === params.name,
    );
    if (!tool || second)
      throw new ProtocolError(
        ProtocolErrorCode.InvalidParams,
        `No tool, or more than one, is named ${params.name}. List the tools.`,
      );
    const progressToken = params._meta?.progressToken;
    let progress = 0;
    let message = 'Running';
    const onOutput = (text: string): void => {
      message = oneLine(text.trimEnd().slice(-200), 200);
    };
    const timer = setInterval(() => {
      if (progressToken === undefined) return;
      const notification = { progressToken, progress: ++progress, message };
      notify({ method: 'notifications/progress', params: notification }).catch(() => {});
    }, PROGRESS_EVERY_MS);
    const given = (params.arguments ?? {}) as JsonObject;
    const options = {
      signal: cancelSignalOf(tool, signal),
      onOutput: progressToken === undefined ? undefined : onOutput,
    };
    const isCodingAgent = CODING_AGENTS.test(clientNameOf(server, context));
    const run = (earlier?: CallToolResult): Promise<CallToolResult> =>
      host.call(tool, given, options, earlier);
    const call = { params: { name: params.name, given }, context, mayDeclineUnattended: isCodingAgent, run };
    let result: CallToolResult | InputRequiredResult;
    try {
      if (!elicitation || !showsForms(server, context)) result = await run();
      else if (sendsRequests(server)) result = await elicitation.askDuringCall(call);
      else result = await elicitation.askBetweenCalls(call);
    } catch (error) {
      if (!(error instanceof WritError)) throw error;
      result = errorResult(error, tool);
    } finally {
      clearInterval(timer);
    }
    return tool.hasPlainText && isCodingAgent ? { ...result, structuredContent: undefined } : result;
  });
  return server;
}
