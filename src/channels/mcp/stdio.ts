import { posix } from 'node:path';
import { pathToFileURL } from 'node:url';
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import {
  CreateTaskResultSchema,
  ListRootsRequestSchema,
  ListToolsResultSchema,
  McpError,
  type Progress,
  ResultSchema,
} from '@modelcontextprotocol/sdk/types.js';
import type { SessionProcess } from '../../environments/session-processes.js';
import { messageOf } from '../../shared/errors.js';
import { WORKSPACE } from '../../shared/fields.js';
import { sha256 } from '../../shared/fingerprint.js';
import type { JsonObject } from '../../shared/json.js';
import { limits } from '../../shared/limits.js';
import type { Outcome } from '../../shared/outcome.js';
import { oneLine } from '../../shared/text.js';
import type { Channel, SandboxContext } from '../channel.js';
import { outputOf, sizesOf, spoolRanges } from '../common/output-ranges.js';
import {
  awaitAnswer,
  type Call,
  callSessionProcess,
  type EndWithoutAnswer,
  recoverCall,
  startSessionProcess,
  stopSessionProcess,
} from '../common/session-process.js';
import type { McpPayload } from './action.js';
import { CLIENT_INFO, concludeCall, isRefusal, refused } from './result.js';
import { StoredTransport } from './stored-transport.js';

type Context = SandboxContext<'sessions'>;
type Answer = { result: JsonObject } | { error: unknown };

/** The action's own deadline ends a call, so the SDK's must never come first. */
const NO_TIMEOUT = { timeout: limits.timeoutMs };

/**
 * The name prefix of the server process. Calls share a server only if their command, roots, identity and
 * network rules are equal, so no call gains another call's access.
 */
function prefixOf({ command, argv, cwd, env, roots = [] }: McpPayload, context: Context): string {
  const settings = [command, argv, cwd, env, context.sessions.rightsFingerprint(), ...roots];
  return `server-${sha256(JSON.stringify(settings)).slice(0, 12)}-`;
}

export const stdioMcpChannel: Channel<McpPayload, Context> = {
  perform: (payload, context) =>
    callSessionProcess(prefixOf(payload, context), context, async (call, setup, running) => {
      const { command, argv = [], cwd, env } = payload;
      const program = command === undefined ? { argv } : { command };
      await context.arm(call);
      const server = running ?? (await startSessionProcess(call.name, { program, cwd, env, setup }, context));
      return converse(payload, call, server, false, context);
    }),
  recover: (payload, recoveryToken, context) =>
    recoverCall(recoveryToken as Call, context, (server) =>
      converse(payload, recoveryToken as Call, server, true, context),
    ),
  stop: stopSessionProcess,
};

/** Offers roots only if the request has some, because a server may put them in place of its own arguments. */
function clientFor({ roots }: McpPayload): Client {
  if (!roots) return new Client(CLIENT_INFO);
  const client = new Client(CLIENT_INFO, { capabilities: { roots: {} } });
  client.setRequestHandler(ListRootsRequestSchema, () => ({
    roots: roots.map((path) => ({ uri: pathToFileURL(posix.resolve(WORKSPACE, path)).href })),
  }));
  return client;
}

/** Whether the server runs this tool only as a task, whose result has to be fetched with a second request. */
async function needsTask(client: Client, tool: string): Promise<boolean> {
  if (!client.getServerCapabilities()?.tasks?.requests?.tools?.call) return false;
  let cursor: string | undefined;
  do {
    // Not `listTools` and `callTool`: they would compile and run the server's schemas on the worker's main thread.
    const request = { method: 'tools/list', params: { cursor } };
    const page = await client.request(request, ListToolsResultSchema, NO_TIMEOUT);
    const listed = page.tools.find(({ name }) => name === tool);
    if (listed) return listed.execution?.taskSupport === 'required';
    cursor = page.nextCursor;
  } while (cursor);
  return false;
}

async function callTool(
  payload: McpPayload,
  client: Client,
  transport: StoredTransport,
  { known, progress }: Context,
): Promise<JsonObject> {
  await client.connect(transport, NO_TIMEOUT);
  // A server asks for its roots after the handshake. One round trip lets it do so before the call arrives.
  if (payload.roots && !transport.isCallSent) await client.ping(NO_TIMEOUT);
  const isTask = !transport.isCallSent && (await needsTask(client, String(payload.tool)).catch(() => false));
  const onprogress = ({ message, progress: done, total }: Progress): void =>
    progress(oneLine(known.maskText(message ?? `${done} of ${total ?? '?'}`), 200));
  const request = { method: 'tools/call', params: { name: payload.tool, arguments: payload.arguments } };
  const result = await client.request(request, ResultSchema, {
    ...NO_TIMEOUT,
    task: isTask ? {} : undefined,
    onprogress,
  });
  const taskId = CreateTaskResultSchema.safeParse(result).data?.task.taskId;
  if (taskId === undefined) return result as JsonObject;
  // The task has begun, so no error from here on may pass for a refusal of the call.
  return (await client.experimental.tasks
    .getTaskResult(taskId, ResultSchema, NO_TIMEOUT)
    .catch((error) => Promise.reject(new Error(messageOf(error))))) as JsonObject;
}

/**
 * Makes the call with a new client. If an earlier worker has sent the call (`wasSent`), the client goes through
 * the same steps, and the transport gives it the stored answers in place of sending anything again.
 */
async function converse(
  payload: McpPayload,
  call: Call,
  server: SessionProcess,
  wasSent: boolean,
  context: Context,
): Promise<Outcome> {
  const client = clientFor(payload);
  const transport = new StoredTransport(server, call, wasSent, context);
  let answer: Answer | undefined;
  callTool(payload, client, transport, context).then(
    (result) => {
      answer = { result };
    },
    (error) => {
      answer = { error };
    },
  );
  const look = async (): Promise<Answer | undefined> => {
    await transport.deliverUntil(() => answer !== undefined);
    return answer;
  };
  const ending = await awaitAnswer(server, call.deadline, look, context).finally(() => client.close());
  const { isCallSent } = transport;
  // A server that failed the handshake would give the next call the same stored answer.
  if (!context.leaveRunning || !isCallSent) await stopSessionProcess(call, context.sandbox);
  if (!('answer' in ending)) return unanswered(payload, server, call.from, ending, isCallSent, context);
  const conclude = (result: JsonObject): Promise<Outcome> =>
    concludeCall(
      result,
      String(payload.tool),
      { writes: true, readOnlyHint: payload.readOnlyHint },
      { ...context, previewBytes: limits.resultBytes },
    );
  if ('result' in ending.answer) return conclude(ending.answer.result);
  const { error } = ending.answer;
  const text = oneLine(context.known.maskText(messageOf(error)), 400);
  if (!isCallSent || (error instanceof McpError && isRefusal(error)))
    return refused(String(payload.tool), text, isCallSent);
  return conclude({ isError: true, content: [{ type: 'text', text }] });
}

async function unanswered(
  { tool }: McpPayload,
  { attached }: SessionProcess,
  from: Call['from'],
  { failure, exitCode }: EndWithoutAnswer,
  wasSent: boolean,
  context: Context,
): Promise<Outcome> {
  const { streams, answers } = await spoolRanges(outputOf(attached), from, await sizesOf(attached), context);
  const message = `The server exited ${exitCode} before it answered. Read result.stderr; the next call starts it again.`;
  return {
    effect: !wasSent ? 'none' : exitCode === undefined ? 'unknown' : 'partial',
    summary: `${tool} got no answer`,
    ranToEnd: false,
    result: streams,
    answers,
    error: failure ?? { code: 'tool_error', message },
  };
}
