import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Transform, Writable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { type AllowedRequest, abortOnDisconnect, dropsRanges, maskHeader } from './allowed-request.js';
import { maskingStages } from './answer-masking.js';
import { endToEndHeaders, headBytes, outgoingHeaders } from './headers.js';
import { ProxiedWrite } from './proxied-write.js';
import { decodersFor } from './upstream.js';

/** Forwards a workload's request with its target's credentials added, and streams the response back. */
export async function forward(
  allowedRequest: AllowedRequest,
  request: IncomingMessage,
  response: ServerResponse,
): Promise<void> {
  const { session, permit } = allowedRequest;
  const signal = abortOnDisconnect(response);
  // Only writes to the outside are recorded and checked for repeats. A write to a server inside the sandbox
  // is not.
  if (!permit.writes || permit.isInside || !session.writes)
    return exchange(allowedRequest, request, response, signal);
  const clientGone = AbortSignal.any([signal, session.closed]);
  const write = await ProxiedWrite.open(allowedRequest, session.writes, request, clientGone);
  let isRelayed = false;
  try {
    await exchange(allowedRequest, request, response, signal, write);
    isRelayed = true;
  } finally {
    // Record the write's end after the relay. If the worker dies sooner, the write stays in doubt, which is right
    // because the workload never got the response.
    await write.finish(isRelayed);
  }
}

async function exchange(
  allowedRequest: AllowedRequest,
  request: IncomingMessage,
  response: ServerResponse,
  signal: AbortSignal,
  write?: ProxiedWrite,
): Promise<void> {
  const { session, upstream, broker, url, permit, event, repositories } = allowedRequest;
  const { 'content-length': length, 'transfer-encoding': chunked } = request.headers;
  const credentials = await broker.headersFor(permit.target);
  const headers = outgoingHeaders(request, {
    ...(dropsRanges(permit, credentials) && { range: undefined, 'if-range': undefined }),
    ...write?.headers,
    ...credentials,
    ...(chunked ? { 'transfer-encoding': 'chunked' } : length && { 'content-length': length }),
    ...(!session.known.isEmpty && { 'accept-encoding': 'identity' }),
  });
  if (Number(length) > session.meter.remainingBytes) throw session.meter.exceeded();
  const hasBody = chunked || Number(length) > 0;
  // Use `pipe`, not `pipeline`. On a failed upload, `pipeline` would destroy the workload's socket before the
  // proxy could send an error response.
  const body = (sink: Writable): void => {
    const metered = session.meter.meteredWriter(sink, event, 'sentBytes').on('error', () => {});
    if (write?.bodyStart.length) metered.write(write.bodyStart);
    request.pipe(metered);
  };
  const recordInsideWrite =
    permit.writes && permit.isInside ? async () => session.traffic?.beforeWrite(event) : undefined;
  const method = request.method ?? 'GET';
  const answer = await upstream.send({
    url,
    declared: permit.target,
    method,
    headers,
    body: hasBody ? body : undefined,
    signal,
    via: permit.isInside && (() => allowedRequest.dialInside(url)),
    beforeSend: write ? (socket) => write.begin(socket) : recordInsideWrite,
  });
  try {
    event.status = answer.statusCode;
    event.address = answer.socket.remoteAddress;
    repositories.learnFrom(url, answer.headers);
    await write?.onAnswer(answer);
    await relay(allowedRequest, answer, response, write);
  } finally {
    // Close the connection if the response was not read to its end, since the connection cannot be reused.
    if (!answer.readableEnded) answer.destroy();
  }
}

async function relay(
  allowedRequest: AllowedRequest,
  answer: IncomingMessage,
  response: ServerResponse,
  write?: ProxiedWrite,
): Promise<void> {
  const { session, permit, event } = allowedRequest;
  const { statusCode = 502, statusMessage = '', headers } = answer;
  const length = headers['content-length'];
  const hasBody = event.method !== 'HEAD' && ![204, 304].includes(statusCode) && length !== '0';
  const masks = hasBody && !session.known.isEmpty;
  // Decompress only a target's response. A public host was sent no secret, and its compressed file should arrive
  // unchanged.
  const decoders = masks && permit.target ? decodersFor(answer) : [];
  const stages: Transform[] = masks ? [...decoders, ...maskingStages(allowedRequest, headers)] : [];
  await session.meter.charge(event, 'receivedBytes', headBytes(answer));
  if (hasBody && Number(length) > session.meter.remainingBytes) throw session.meter.exceeded();

  const kept = endToEndHeaders(answer)
    .filter(([name]) => decoders.length === 0 || name.toLowerCase() !== 'content-encoding')
    .flatMap((pair) => pair.map((text) => maskHeader(allowedRequest, text)));
  if (length && decoders.length === 0) kept.push('Content-Length', length);
  response.writeHead(statusCode, maskHeader(allowedRequest, statusMessage), kept).flushHeaders();
  await pipeline([
    answer,
    ...stages,
    ...(write?.stages() ?? []),
    session.meter.meteredWriter(response, event, 'receivedBytes', (bytes) => write?.countRelayed(bytes)),
  ]);
}
