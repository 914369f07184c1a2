import type { IncomingMessage, ServerResponse } from 'node:http';
import { addAbortSignal, PassThrough, type Readable, type Transform, type Writable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { KnownSecrets } from '../shared/secrets/known-secrets.js';
import { type AllowedRequest, abortOnDisconnect, dropsRanges, maskHeader } from './allowed-request.js';
import { maskingStages } from './answer-masking.js';
import { assertKeyIsKept } from './aws/address.js';
import { Blocked } from './blocked.js';
import { BulkSocket, releasesWrites } from './bulk-socket.js';
import { awsSettingsOf, blockIfLoginRequired, credentialsFor, signIfNeeded } from './credentials.js';
import { endToEndHeaders, headBytes, outgoingHeaders } from './headers.js';
import { ProxiedWrite } from './proxied-write.js';
import { bodyFrom, decodersFor } from './upstream.js';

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
  isResent = false,
): Promise<void> {
  const { session, upstream, url, permit, event, repositories } = allowedRequest;
  const { 'content-length': length, 'transfer-encoding': chunked } = request.headers;
  const credentials = await credentialsFor(allowedRequest, signal).catch(blockIfLoginRequired);
  const headers = outgoingHeaders(request, {
    ...(dropsRanges(permit, credentials.headers) && { range: undefined, 'if-range': undefined }),
    ...write?.headers,
    ...credentials.headers,
    ...(chunked ? { 'transfer-encoding': 'chunked' } : length && { 'content-length': length }),
    ...((!session.known.isEmpty || awsSettingsOf(allowedRequest)) && { 'accept-encoding': 'identity' }),
  });
  if (Number(length) > session.meter.remainingBytes) throw session.meter.exceeded();
  const hasBody = chunked || Number(length) > 0;
  // Use `pipe`, not `pipeline`. On a failed upload, `pipeline` would destroy the workload's socket before the
  // proxy could send an error response.
  const body = <Sink extends Writable>(sink: Sink): Sink => {
    const metered = session.meter.meteredWriter(sink, event, 'sentBytes').on('error', () => {});
    if (write?.bodyStart.length) metered.write(write.bodyStart);
    request.pipe(metered);
    return sink;
  };
  assertKeyIsKept(String(request.url), awsSettingsOf(allowedRequest));
  const openBody = (): Readable => body(addAbortSignal(signal, new PassThrough()));
  const signed = await signIfNeeded(allowedRequest, headers, hasBody ? openBody : undefined);
  const recordInsideWrite =
    permit.writes && permit.isInside ? async () => session.traffic?.beforeWrite(event) : undefined;
  let answer: IncomingMessage | undefined;
  try {
    answer = await upstream.send({
      url: signed?.url ?? url,
      declared: permit.target,
      method: event.method,
      headers: signed?.headers ?? headers,
      body: signed?.body ? bodyFrom(signed.body) : hasBody ? body : undefined,
      signal,
      via: permit.isInside && (() => allowedRequest.dialInside(url)),
      beforeSend: write ? (socket) => write.begin(socket) : recordInsideWrite,
    });
    event.status = answer.statusCode;
    event.address = answer.socket.remoteAddress;
    repositories.learnFrom(url, answer.headers);
    // Renew a refused token before the workload hears of the refusal, so that its own retry gets the new token.
    const unauthorized = await credentials.onAnswer(answer);
    if (unauthorized && !permit.writes && !hasBody) {
      const { isRenewed, failure } = unauthorized;
      if (isRenewed && !isResent)
        return await exchange(allowedRequest, request, response, signal, write, true);
      if (failure.code === 'login_required') throw new Blocked(failure.code, { detail: failure.message });
    }
    if (unauthorized) event.warnings = [unauthorized.failure.message];
    await write?.onAnswer(answer);
    // Whoever has a signature can send its request again for some minutes, and S3 quotes one that it refuses.
    const known = signed && new KnownSecrets([signed.signature], session.known);
    await relay({ ...allowedRequest, known }, answer, response, write);
  } finally {
    // Close the connection if the response was not read to its end, since the connection cannot be reused.
    if (!answer?.readableEnded) answer?.destroy();
    if (signed?.body) {
      signed.body.destroy();
      // The server may have answered without the body, which the workload must still be able to finish sending.
      request.unpipe().resume();
    }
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
  const hooks = write?.beginRelay(response);
  response.writeHead(statusCode, maskHeader(allowedRequest, statusMessage), kept).flushHeaders();
  const isUntouched = hasBody && !masks && !write && releasesWrites(response.socket);
  await pipeline([
    isUntouched ? BulkSocket.bodyOf(answer) : answer,
    ...stages,
    ...(write?.stages() ?? []),
    session.meter.meteredWriter(response, event, 'receivedBytes', hooks),
  ]);
}
