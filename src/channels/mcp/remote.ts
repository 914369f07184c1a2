import { ProtocolError } from '@modelcontextprotocol/client';
import { messageOf } from '../../shared/errors.js';
import { isUnclearStatus } from '../../shared/network/write-answers.js';
import type { Outcome } from '../../shared/outcome.js';
import type { OfferedTools } from '../../shared/tools.js';
import type { Channel } from '../channel.js';
import { SendAttempt } from '../common/remote/send-attempt.js';
import type { McpPayload } from './action.js';
import { askedForInput, concludeCall, isRefusal, refused } from './result.js';
import { callTool, InputRequired } from './target-call.js';
import { statusOf, type TargetConnection } from './target-connection.js';
import type { Context } from './target-http.js';
import { joinSession, type LiveSession } from './target-session.js';
import { assertPinned, concludeList } from './tool-list.js';

export const mcpChannel: Channel<McpPayload, Context> = {
  perform: (payload, context) =>
    SendAttempt.run(context, `${payload.tool ?? 'tools/list'} on ${payload.target}`, (sendAttempt) =>
      context.withMcpSession(context.destination.name, async (slot) => {
        let session: LiveSession | undefined;
        try {
          session = await joinSession(slot, Boolean(payload.list || payload.pin), sendAttempt, context);
          return await listOrCall(payload, session, sendAttempt, context);
        } catch (error) {
          return await concludeRefusal(error, session?.connection, sendAttempt, context);
        } finally {
          await session?.connection.close();
        }
      }),
    ),
};

const NO_TOOLS: OfferedTools = { tools: [], skipped: [] };

async function listOrCall(
  { tool, arguments: given, pin, readOnlyHint }: McpPayload,
  { connection, offered = NO_TOOLS }: LiveSession,
  sendAttempt: SendAttempt,
  context: Context,
): Promise<Outcome> {
  const { name: target, writes } = context.destination;
  if (tool === undefined) return concludeList(target, offered, context);
  if (pin) await assertPinned({ target, tool, pin, readOnlyHint }, offered, context);
  const definition = offered.tools.find(({ name }) => name === tool);
  try {
    const result = await callTool(connection, { name: tool, arguments: given }, definition);
    return await concludeCall(result, sendAttempt.what, { writes, readOnlyHint, pin }, context);
  } catch (error) {
    if (!(error instanceof InputRequired)) throw error;
    return askedForInput(sendAttempt.what, sendAttempt.quoted(error.message), { writes, readOnlyHint });
  }
}

/** Returns the outcome of an error which proves that the tool did not run. Rethrows any other error. */
async function concludeRefusal(
  error: unknown,
  connection: TargetConnection | undefined,
  sendAttempt: SendAttempt,
  { destination, resend }: Context,
): Promise<Outcome> {
  const { status = statusOf(error), loginFailure } = connection?.http.callAnswer ?? {};
  const isRefusedByStatus = status >= 400 && !isUnclearStatus(status);
  if (!isRefusedByStatus && !(error instanceof ProtocolError && isRefusal(error))) throw error;
  const why = sendAttempt.quoted(`${isRefusedByStatus ? `HTTP ${status}: ` : ''}${messageOf(error)}`);
  const isTransient = status === 404 ? await hasExpired(connection) : status === 429 && resend !== undefined;
  const outcome = refused(sendAttempt.what, why, sendAttempt.isSent && destination.writes);
  return { ...outcome, error: loginFailure ?? outcome.error, isTransient };
}

/** Whether the session ended between the listing and the call. The next round then opens a new session. */
async function hasExpired(connection: TargetConnection | undefined): Promise<boolean> {
  if (!connection?.agreement.sessionId) return false;
  return connection.listTools().then(
    () => false,
    (error) => statusOf(error) === 404,
  );
}
