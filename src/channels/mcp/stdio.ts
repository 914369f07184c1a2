import type { SessionProcess } from '../../environments/session-processes.js';
import { SERVER_PREFIX } from '../../environments/session-processes.js';
import { sha256 } from '../../shared/fingerprint.js';
import type { JsonObject } from '../../shared/json.js';
import type { Outcome } from '../../shared/outcome.js';
import type { Channel, SandboxContext } from '../channel.js';
import { outputOf, sizesOf, spoolRanges } from '../common/output-ranges.js';
import {
  type Call,
  callSessionProcess,
  type EndWithoutAnswer,
  recoverCall,
  startSessionProcess,
  stopSessionProcess,
} from '../common/session-process.js';
import type { McpPayload } from './action.js';
import { StdioClient } from './stdio-client.js';

type Context = SandboxContext<'sessions'>;

/**
 * The name prefix of the server process. Calls share a server only if their command, roots, identity and
 * network rules are equal, so no call gains another call's access.
 */
function prefixOf({ command, argv, cwd, env, roots = [] }: McpPayload, context: Context): string {
  const settings = [command, argv, cwd, env, context.sessions.rightsFingerprint(), ...roots];
  return `${SERVER_PREFIX}${sha256(JSON.stringify(settings)).slice(0, 12)}-`;
}

/** Calls a server that the request itself names, in the request's own sandbox. */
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

/** Makes the call, or with `wasSent` waits for the answer to a call that an earlier worker sent. */
async function converse(
  payload: McpPayload,
  call: Call,
  server: SessionProcess,
  wasSent: boolean,
  context: Context,
): Promise<Outcome> {
  const { roots, readOnlyHint } = payload;
  const tool = String(payload.tool);
  const client = new StdioClient(server, call, { roots, wasSent }, context);
  const callTool = async (): Promise<JsonObject> => {
    await client.connect();
    return client.call(tool, payload.arguments, !wasSent && (await client.needsTask(tool)));
  };
  const ending = await client.until(call.deadline, callTool()).finally(() => client.close());
  const { isCallSent } = client;
  // A server that failed the handshake would give the next call the same stored answer.
  if (!context.leaveRunning || !isCallSent) await stopSessionProcess(call, context.sandbox);
  return 'answer' in ending
    ? client.conclude(ending.answer, tool, { writes: true, readOnlyHint })
    : unanswered(payload, server, call.from, ending, isCallSent, context);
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
