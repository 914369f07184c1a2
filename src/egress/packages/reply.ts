import type { ServerResponse } from 'node:http';
import { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import type { AllowedRequest } from '../allowed-request.js';

/** What a registry answers to a workload. */
export interface Reply {
  type: string;
  bytes: number;
  content: Readable;
  /** Whether the bytes were already counted against the budget when they came from the mirror. */
  isCharged?: boolean;
}

export function maskedReply({ session, event }: AllowedRequest, type: string, content: Buffer): Reply {
  const masked = session.known.mask(content);
  if (masked !== content) event.redacted = true;
  return { type, bytes: masked.length, content: Readable.from([masked]) };
}

/** Counts a download from the mirror against the budget as it arrives. */
export async function* charged(
  { session, event }: AllowedRequest,
  download: AsyncIterable<Buffer>,
): AsyncGenerator<Buffer> {
  for await (const chunk of download) {
    await session.meter.charge(event, 'receivedBytes', chunk.length);
    yield chunk;
  }
}

/** Sends the reply, or a 404 if there is none. */
export async function sendReply(
  { session, event }: AllowedRequest,
  reply: Reply | undefined,
  response: ServerResponse,
): Promise<void> {
  event.status = reply ? 200 : 404;
  if (!reply)
    return void response.writeHead(404, { 'Content-Type': 'application/json' }).end('{"error":"Not found"}');
  response.writeHead(200, { 'Content-Type': reply.type, 'Content-Length': reply.bytes });
  await pipeline(
    reply.content,
    reply.isCharged ? response : session.meter.meteredWriter(response, event, 'receivedBytes'),
  );
}
