import { ProtocolError, SseError } from '@modelcontextprotocol/client';
import { hasCode } from '../../shared/errors.js';
import type { OfferedTools } from '../../shared/tools.js';
import type { SendAttempt } from '../common/remote/send-attempt.js';
import { statusOf, TargetConnection } from './target-connection.js';
import type { Context } from './target-http.js';
import type { SessionSlot, WarmSession } from './warm-sessions.js';

/** The statuses of a server that is busy or restarting, which say nothing about the session. */
const BUSY_STATUSES = [408, 429, 502, 503, 504];

/** Whether a new handshake might help. Servers differ in how they report a session that they have forgotten. */
const mayBeExpiry = (error: unknown): boolean =>
  error instanceof ProtocolError ||
  error instanceof SseError ||
  (statusOf(error) > 0 && !BUSY_STATUSES.includes(statusOf(error)));

/** A session that has just answered. */
export interface LiveSession {
  connection: TargetConnection;
  /** Undefined if the server cannot list its tools, and the action does not need the list. */
  offered: OfferedTools | undefined;
}

/**
 * Joins the caller's warm session, or opens one, and lists the server's tools. The listing also shows, before any
 * call is armed, whether the server still knows the session.
 */
export async function joinSession(
  slot: SessionSlot,
  needsList: boolean,
  sendAttempt: SendAttempt,
  context: Context,
): Promise<LiveSession> {
  async function list(
    connection: TargetConnection,
    session: WarmSession,
    isNew: boolean,
  ): Promise<LiveSession> {
    try {
      const offered = await connection.listTools().catch((error) => {
        const isBadList = hasCode(error, 'tool_error') || hasCode(error, 'output_limit');
        if (needsList || !(isBadList || (isNew && error instanceof ProtocolError))) throw error;
        return undefined;
      });
      session.end = await endingOf(session, context);
      return { connection, offered };
    } catch (error) {
      await connection.close();
      // A session that hangs would otherwise make every later call time out. With another call running, the
      // server may only be busy.
      if (sendAttempt.stopReason === 'timeout' && slot.callCount === 1) slot.replace(undefined);
      throw error;
    }
  }
  const resume = async (session: WarmSession): Promise<LiveSession> =>
    list(await TargetConnection.resume(session, sendAttempt, context), session, false);

  const warm = slot.session;
  const live =
    warm && (await resume(warm).catch((error) => (mayBeExpiry(error) ? undefined : Promise.reject(error))));
  if (live) return live;
  return slot.takeTurn(async () => {
    if (slot.session && slot.session !== warm) return resume(slot.session);
    const connection = await TargetConnection.negotiate(sendAttempt, context);
    const session = connection.agreement;
    slot.replace(session);
    return list(connection, session, true);
  }, sendAttempt.signal);
}

/** The session ends when no operation is running, so the request that ends it is prepared now. */
async function endingOf(
  { endpoint, sessionId, protocolVersion }: WarmSession,
  { egressClient, destination }: Context,
): Promise<WarmSession['end']> {
  if (!sessionId) return undefined;
  const headers = { 'mcp-session-id': sessionId, 'mcp-protocol-version': protocolVersion };
  return egressClient.prepareSessionTermination(destination.target, new URL(endpoint), headers);
}
