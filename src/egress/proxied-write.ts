import type { IncomingMessage, OutgoingHttpHeaders, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { Transform } from 'node:stream';
import { isSuccess } from '../request/expectations/compare.js';
import type { ClientConnection } from '../sandboxes/connections.js';
import { limits } from '../shared/limits.js';
import { decodeBody } from '../shared/network/media-type.js';
import { parseBody } from '../shared/network/parse-body.js';
import type { HttpTarget } from '../shared/network/targets.js';
import { isUnclearStatus, resendDeadline } from '../shared/network/write-answers.js';
import type { AllowedRequest } from './allowed-request.js';
import { AnswerDelivery } from './answer-delivery.js';
import type { WriteHooks } from './meter.js';
import type { AllowedWrite, WriteEnd, WriteGuard } from './write-guard.js';
import { writeIdentityOf } from './write-identity.js';

/**
 * How long to read a chunked request body before the request is forwarded anyway. A streaming client may send
 * the rest only after the response has begun.
 */
const CHUNKED_BODY_WITHIN_MS = 2000;
const SEE_OTHER = 303;

/** Tracks one write from a sandbox to the outside world, to find out whether its answer was lost. */
export class ProxiedWrite {
  #isSent = false;
  #isLost = false;
  #answer?: IncomingMessage;
  #delivery?: AnswerDelivery;
  /** The response body. It is kept only if the target has a `success` check in writ.yaml. */
  readonly #answerChunks: Buffer[] = [];
  #answerBytes = 0;

  private constructor(
    private readonly allowedRequest: AllowedRequest,
    private readonly guard: WriteGuard,
    private readonly allowed: AllowedWrite,
    private readonly client: ClientConnection,
    private readonly clientGone: AbortSignal,
    /** The part of the request's body that has been read. The rest is still in the request stream. */
    readonly bodyStart: Buffer,
  ) {}

  /** Throws `Blocked` if the write must not be sent. `clientGone` aborts when the workload disconnects. */
  static async open(
    allowedRequest: AllowedRequest,
    guard: WriteGuard,
    request: IncomingMessage,
    clientGone: AbortSignal,
  ): Promise<ProxiedWrite> {
    const { url, permit, event } = allowedRequest;
    const bodyStart = await readAhead(request, clientGone);
    const identity = writeIdentityOf({
      name: permit.name,
      method: event.method,
      url,
      type: request.headers['content-type'],
      body: request.readableEnded && bodyStart.length <= limits.comparedBodyBytes ? bodyStart : undefined,
    });
    const declared = targetOf(allowedRequest)?.idempotency;
    const ownKey = declared && request.headers[declared.header.toLowerCase()]?.toString();
    const allowed = await guard.allow(identity, event, declared, ownKey, clientGone);
    return new ProxiedWrite(allowedRequest, guard, allowed, request.socket, clientGone, bodyStart);
  }

  /** Headers that override the workload's own. */
  get headers(): OutgoingHttpHeaders {
    const { idempotency } = this.allowed;
    return {
      ...(idempotency && { [idempotency.header.toLowerCase()]: idempotency.value }),
      ...(targetOf(this.allowedRequest)?.success && { 'accept-encoding': 'identity' }),
    };
  }

  /** Records the write in the ledger. Call this when the connection is ready, and send immediately afterwards. */
  async begin(socket: Socket): Promise<void> {
    const { session, event } = this.allowedRequest;
    const { retries, idempotency } = this.allowed;
    // Check the ticket again: it may have been revoked while this write waited for an identical one to end.
    await session.assertAuthorised();
    session.traffic?.beforeWrite(event, retries.length > 0);
    await this.guard.begin(this.allowed);
    this.clientGone.throwIfAborted();
    if (!socket.writable) throw new Error('The server closed the connection before anything was sent');
    if (
      retries.length > 0 &&
      idempotency &&
      Date.now() > resendDeadline(idempotency.since, idempotency.windowMs)
    )
      throw new Error("The idempotency key's window has closed");
    this.#isSent = true;
  }

  /**
   * Call this before the response is relayed. If the status leaves the outcome unclear, the write is then
   * recorded as in doubt before the workload can retry it.
   */
  async onAnswer(answer: IncomingMessage): Promise<void> {
    this.#answer = answer;
    this.#delivery = new AnswerDelivery(this.allowedRequest, answer, this.client, this.clientGone);
    const status = Number(answer.statusCode);
    // A 409 from a target with idempotency keys can mean "a request with this key is still running", which
    // leaves the outcome unclear. That is impossible for a key that Writ has just generated, so a 409 is then
    // a refusal.
    const keyed = this.allowed.isKeyNew ? undefined : targetOf(this.allowedRequest);
    if (isUnclearStatus(status, keyed)) await this.#end({ lost: `the answer was ${status}` });
    await this.allowedRequest.stalls.catchUp();
    this.clientGone.throwIfAborted();
  }

  /** Call just before the answer's status is written to `response`. Returns the hooks for writing the body. */
  beginRelay(response: ServerResponse): WriteHooks | undefined {
    return this.#delivery?.begin(response);
  }

  /** Returns a stream that keeps a copy of the answer's body, if the target's `success` check needs the body. */
  stages(): Transform[] {
    if (!targetOf(this.allowedRequest)?.success) return [];
    const keep = new Transform({
      transform: (chunk: Buffer, _, done) => {
        this.#answerBytes += chunk.length;
        if (this.#answerBytes <= limits.resultBytes) this.#answerChunks.push(chunk);
        done(null, chunk);
      },
    });
    return [keep];
  }

  /** Records how the write ended. `isRelayed` means that the whole answer was written to the workload. */
  async finish(isRelayed: boolean): Promise<void> {
    if (this.#isLost) return;
    const hasArrived = (await this.#delivery?.hasArrived(isRelayed)) ?? false;
    await this.#end(await this.#endOf(hasArrived));
  }

  /**
   * Decides how the write ended. A response that reached Writ but not the workload counts as lost, because
   * the workload may then retry.
   */
  async #endOf(hasArrived: boolean): Promise<WriteEnd> {
    const answer = this.#answer;
    if (!this.#isSent) return 'refused';
    if (!answer) return { lost: 'no answer came' };
    const { statusCode: status = 0, headers, complete } = answer;
    if (status >= 400) return 'refused';
    if (!hasArrived) return { lost: 'no whole answer reached its sender' };
    // Count a redirected retry as refused, so that the original write stays in doubt. A redirect other than
    // 303 may only lead to a login page, and does not show whether the original write took effect.
    if (this.allowed.retries.length > 0 && status >= 300 && status !== SEE_OTHER) return 'refused';
    const success = targetOf(this.allowedRequest)?.success;
    if (!success) return 'answered';
    const truncated = !complete || this.#answerBytes > limits.resultBytes;
    const body = parseBody(
      decodeBody(Buffer.concat(this.#answerChunks), headers['content-type']),
      headers['content-type'],
      this.allowedRequest.session,
    );
    return (await isSuccess(this.allowedRequest.permit.name, success, { status, headers, body, truncated }))
      ? 'answered'
      : { lost: `the answer was ${status}, which does not meet the target's \`success\`` };
  }

  #end(end: WriteEnd): Promise<void> {
    const { session, event } = this.allowedRequest;
    const key = this.allowed.idempotency?.value;
    if (typeof end === 'object') {
      this.#isLost = true;
      event.answerLost = true;
      session.traffic?.markLost(event, key);
    } else if (end === 'answered' && key) session.traffic?.clearLost(key);
    return this.guard.end(this.allowed, end);
  }
}

const targetOf = ({ permit: { target } }: AllowedRequest): HttpTarget | undefined =>
  target?.kind === 'http' ? target : undefined;

/** Reads a request's body, up to the size limit for comparing writes. The request is left paused. */
function readAhead(request: IncomingMessage, clientGone: AbortSignal): Promise<Buffer> {
  const { 'content-length': length, 'transfer-encoding': chunked } = request.headers;
  if (Number(length) > limits.comparedBodyBytes) return Promise.resolve(Buffer.alloc(0));
  clientGone.throwIfAborted();
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    let bytes = 0;
    const take = (chunk: Buffer): void => {
      chunks.push(chunk);
      bytes += chunk.length;
      if (bytes > limits.comparedBodyBytes) stop();
    };
    const stop = (): void => {
      clearTimeout(timer);
      request.off('data', take).off('end', stop).pause();
      clientGone.removeEventListener('abort', stop);
      if (clientGone.aborted) reject(clientGone.reason);
      else resolve(Buffer.concat(chunks));
    };
    const timer = chunked ? setTimeout(stop, CHUNKED_BODY_WITHIN_MS) : undefined;
    request.on('data', take).once('end', stop);
    clientGone.addEventListener('abort', stop);
  });
}
