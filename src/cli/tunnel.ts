import { once } from 'node:events';
import http, { type IncomingMessage } from 'node:http';
import https from 'node:https';
import type { Socket } from 'node:net';
import { text } from 'node:stream/consumers';
import type { WritClient } from '../client/client.js';
import { unreachable } from '../client/transport.js';
import { hasCode, WritError } from '../shared/errors.js';
import type { JsonObject } from '../shared/json.js';
import { submitOrThrow } from './submit-and-wait.js';

/**
 * Submits a request for a tunnel to an environment's port or process, and returns a function that opens one
 * connection through it. If the ticket has expired or the environment is unavailable, that function submits
 * the request again.
 */
export async function tunnelsOf(client: WritClient, draft: JsonObject): Promise<() => Promise<Socket>> {
  let admitted = await submitOrThrow(client, draft);
  return () =>
    connectTo(client, admitted.operationId).catch(async (error) => {
      if (!hasCode(error, 'ticket_expired', 'environment_unavailable')) throw error;
      admitted = await submitOrThrow(client, draft);
      return connectTo(client, admitted.operationId);
    });
}

/** Opens one tunnel. A command that is still running asks for the `ticket` that started it. */
export async function connectTo(
  { connection: { url, token, tenant } }: WritClient,
  operationId: string,
  ticket?: string,
): Promise<Socket> {
  const address = new URL(
    `${url.replace(/\/+$/, '')}/v1/operations/${encodeURIComponent(operationId)}/tunnel`,
  );
  const headers = {
    Authorization: `Bearer ${token}`,
    ...(tenant && { 'Writ-Tenant': tenant }),
    ...(ticket && { 'Writ-Ticket': ticket }),
  };
  const request = (address.protocol === 'https:' ? https : http).request(address, {
    method: 'CONNECT',
    headers,
    agent: false,
  });
  const [{ statusCode }, socket, head] = (await once(request.end(), 'connect').catch((cause) => {
    throw unreachable(url, cause);
  })) as [IncomingMessage, Socket, Buffer];
  socket.unshift(head);
  if (statusCode === 200) return Object.assign(socket.setNoDelay(), { allowHalfOpen: true });
  const body = await text(socket);
  if (!body.includes('urn:writ:error')) throw unreachable(url, `HTTP ${statusCode} to a CONNECT`);
  const { code, detail } = JSON.parse(body);
  throw new WritError(code, detail);
}
