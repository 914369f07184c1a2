import { LATEST_PROTOCOL_VERSION } from '@modelcontextprotocol/sdk/types.js';
import type { SessionProcess } from '../../environments/session-processes.js';
import { contentOf } from '../../sandboxes/content.js';
import { readRange, sizeOf } from '../../sandboxes/output/output.js';
import { sha256 } from '../../shared/fingerprint.js';
import { isObject, type JsonObject } from '../../shared/json.js';
import { limits } from '../../shared/limits.js';
import type { Outcome } from '../../shared/outcome.js';
import { formatBytes, oneLine } from '../../shared/text.js';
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
import { quoteLargeIntegers } from './integers.js';
import { CLIENT_INFO, concludeCall, isRefusal, nestsTooDeep, refused } from './result.js';

// This file does not use the SDK's client, which keeps its session in memory. The session here is the
// server's stored input and output, so a new worker can find the answer to a call that an earlier worker
// sent.

const INITIALIZE_ID = 'hello';

type Answer = { result?: JsonObject; error?: { code: number; message: string } };

/**
 * The name prefix of the server process. Calls share a server only if their command, identity and network
 * rules are equal, so no call gains another call's access.
 */
function prefixOf({ command, argv, cwd, env }: McpPayload, context: SandboxContext<'sessions'>): string {
  return `server-${sha256(JSON.stringify([command, argv, cwd, env, context.sessions.rightsFingerprint()])).slice(0, 12)}-`;
}

export const stdioMcpChannel: Channel<McpPayload, SandboxContext<'sessions'>> = {
  perform: (payload, context) =>
    callSessionProcess(prefixOf(payload, context), context, async (call, setup, running) => {
      const { command, argv = [], cwd, env, tool, arguments: given } = payload;
      const program = command === undefined ? { argv } : { command };
      await context.arm(call);
      const server = running ?? (await startSessionProcess(call.name, { program, cwd, env, setup }, context));
      const unansweredEnd = await handshake(server, call.deadline, context);
      if (unansweredEnd) return unanswered(payload, server, call.from, unansweredEnd, false, context);
      await send(server, call.id, {
        id: call.id,
        method: 'tools/call',
        params: { name: tool, arguments: given },
      });
      await context.sent();
      return awaitCallOutcome(payload, call, server, context);
    }),
  recover: (payload, recoveryToken, context) =>
    recoverCall(recoveryToken as Call, context, (server) =>
      awaitCallOutcome(payload, recoveryToken as Call, server, context),
    ),
  stop: stopSessionProcess,
};

async function send({ attached }: SessionProcess, id: string, message: JsonObject): Promise<void> {
  await attached.write({ id, content: contentOf(`${JSON.stringify({ jsonrpc: '2.0', ...message })}\n`) });
}

/**
 * Does the MCP handshake. Each message id is written at most once, so repeating the handshake is harmless.
 */
async function handshake(
  server: SessionProcess,
  deadline: number,
  context: SandboxContext<'sessions'>,
): Promise<EndWithoutAnswer | undefined> {
  const { provider, id } = context.sandbox;
  if ((await provider.inputProgress(id, server.name, 'greeted')) !== 'none') return undefined;
  const params = { protocolVersion: LATEST_PROTOCOL_VERSION, capabilities: {}, clientInfo: CLIENT_INFO };
  await send(server, INITIALIZE_ID, { id: INITIALIZE_ID, method: 'initialize', params });
  const ending = await awaitAnswer(server, deadline, answerTo(INITIALIZE_ID, server, 0), context);
  if (!('answer' in ending)) return ending;
  await send(server, 'greeted', { method: 'notifications/initialized' });
  return undefined;
}

/**
 * Returns a function that searches the server's new output for the answer. Lines that are not JSON are
 * skipped.
 */
function answerTo(id: string, { attached }: SessionProcess, from: number): () => Promise<Answer | undefined> {
  const output = attached.output('stdout');
  let lineStart = from;
  let searched = from;
  return async () => {
    for (let size = await sizeOf(output); searched < size; ) {
      const length = Math.min(size - searched, limits.resultBytes);
      const at = (await readRange(output, searched, length)).indexOf('\n');
      searched += at < 0 ? length : at + 1;
      if (searched - lineStart > limits.messageBytes)
        return {
          error: { code: 0, message: `Its answer is larger than ${formatBytes(limits.messageBytes)}` },
        };
      if (at < 0) continue;
      const message = parsed(String(await readRange(output, lineStart, searched - lineStart)));
      lineStart = searched;
      if (message?.id === id && !message.method) return message;
    }
    return undefined;
  };
}

function parsed(line: string): (Answer & JsonObject) | undefined {
  try {
    return JSON.parse(quoteLargeIntegers(line));
  } catch {
    return undefined;
  }
}

async function awaitCallOutcome(
  payload: McpPayload,
  call: Call,
  server: SessionProcess,
  context: SandboxContext<'sessions'>,
): Promise<Outcome> {
  const ending = await awaitAnswer(
    server,
    call.deadline,
    answerTo(call.id, server, call.from.stdout),
    context,
  );
  if (!context.leaveRunning) await stopSessionProcess(call, context.sandbox);
  if (!('answer' in ending)) return unanswered(payload, server, call.from, ending, true, context);
  const { result, error } = ending.answer;
  const reportedText = oneLine(
    context.known.maskText(String(error?.message ?? 'its result is malformed')),
    400,
  );
  if (error && isRefusal({ code: error.code, message: reportedText }))
    return refused(payload.tool, reportedText, true);
  const isWhole = isObject(result) && !nestsTooDeep(result);
  const reported = isWhole ? result : { isError: true, content: [{ type: 'text', text: reportedText }] };
  return concludeCall(reported, payload.tool, true, { ...context, previewBytes: limits.resultBytes });
}

async function unanswered(
  { tool }: McpPayload,
  { attached }: SessionProcess,
  from: Call['from'],
  { failure, exitCode }: EndWithoutAnswer,
  wasSent: boolean,
  context: SandboxContext<'sessions'>,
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
