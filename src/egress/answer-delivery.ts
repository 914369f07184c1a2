import type { IncomingMessage, ServerResponse } from 'node:http';
import type { ClientConnection } from '../sandboxes/connections.js';
import { logFailure } from '../shared/background-failure.js';
import { limits } from '../shared/limits.js';
import type { AllowedRequest } from './allowed-request.js';
import type { WriteHooks } from './meter.js';

/** A client that disconnects this soon after the status is taken to have wanted only the status. */
const STATUS_ONLY_WITHIN_MS = 250;
const STREAM_TYPE = /event-?stream|ndjson|jsonl|json-seq/i;

/**
 * Finds out whether a workload got as much of a write's response as it wanted. If not, as after a client timeout,
 * the workload may send the write again.
 */
export class AnswerDelivery {
  #isBrokenOff = false;
  #relayedBytes = 0;
  #statusSentAt?: number;
  #wasConnectedForStatus: Promise<boolean> | boolean = false;
  #wasConnectedForBody: Promise<boolean> | boolean = true;

  constructor(
    private readonly allowedRequest: AllowedRequest,
    private readonly answer: IncomingMessage,
    private readonly client: ClientConnection,
    private readonly clientGone: AbortSignal,
  ) {
    answer.once('error', () => {
      this.#isBrokenOff = !clientGone.aborted;
    });
  }

  /** Call just before the status is written to `response`. Returns the hooks for writing the body. */
  begin(response: ServerResponse): WriteHooks {
    this.#statusSentAt = performance.now();
    this.#wasConnectedForStatus = this.#isClientConnected();
    const beforeWrite = (): void => {
      if (!this.#mayBeLeftEarly && !this.#isJustAfterStatus)
        this.#wasConnectedForBody = this.#isClientConnected();
    };
    return {
      beforeWrite,
      afterWrite: (bytes) => {
        this.#relayedBytes += bytes;
      },
      // A chunked body has one more chunk, which marks its end.
      beforeEnd: () => response.chunkedEncoding && beforeWrite(),
    };
  }

  /** `isRelayed` means that the whole response was written to the workload. */
  async hasArrived(isRelayed: boolean): Promise<boolean> {
    const { stalls } = this.allowedRequest;
    if (this.#statusSentAt === undefined) return false;
    const hasClientGone = this.clientGone.aborted && !this.#isBrokenOff;
    if (this.#mayBeLeftEarly) return (isRelayed || hasClientGone) && this.#wasConnectedForStatus;
    let hasEnough =
      isRelayed ||
      (hasClientGone &&
        (this.#isJustAfterStatus || this.#relayedBytes >= Number(this.answer.headers['content-length'])));
    if (stalls.hasStalledSince(this.#statusSentAt)) {
      // The worker may have stalled between checking the client and writing to it, so wait until it would see a close.
      await stalls.catchUp();
      hasEnough = isRelayed && !this.client.destroyed && !this.client.readableEnded;
    }
    return hasEnough && (await this.#wasConnectedForStatus) && this.#wasConnectedForBody;
  }

  async #isClientConnected(): Promise<boolean> {
    // A signal for each check, since Node warns of more than ten listeners on one.
    const signal = AbortSignal.any([this.clientGone]);
    try {
      return (await this.client.isClientConnected?.(signal)) ?? true;
    } catch (error) {
      if (!signal.aborted) logFailure("Checking a workload's connection")(error);
      return false;
    }
  }

  /** A client may disconnect from a stream or a download once it has read enough. */
  get #mayBeLeftEarly(): boolean {
    const { 'content-length': length, 'content-type': type } = this.answer.headers;
    const bytes = Math.max(Number(length ?? 0), this.allowedRequest.event.receivedBytes);
    return bytes > limits.resultBytes || STREAM_TYPE.test(String(type));
  }

  get #isJustAfterStatus(): boolean {
    return performance.now() - Number(this.#statusSentAt) < STATUS_ONLY_WITHIN_MS;
  }
}
