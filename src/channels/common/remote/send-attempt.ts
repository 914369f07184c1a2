import type { Socket } from 'node:net';
import { hasCode, hasErrno, messageOf, WritError } from '../../../shared/errors.js';
import type { Json } from '../../../shared/json.js';
import { answerLost, type Outcome } from '../../../shared/outcome.js';
import { formatSeconds, oneLine } from '../../../shared/text.js';
import type { RemoteContext } from '../../channel.js';
import { applySuccessRule } from './success-rule.js';

/**
 * How long a cancelled write still waits for its answer. Disconnecting would only lose the answer, not stop
 * the target.
 */
const CANCEL_GRACE_MS = 2000;

const TRANSIENT_ERRNOS = ['ECONNREFUSED', 'ECONNRESET', 'EPIPE', 'ETIMEDOUT', 'EHOSTUNREACH', 'ENETUNREACH'];

/** A temporary failure, such as a dropped connection, which is worth a retry. */
export class TransientError extends Error {}

/**
 * One attempt to send an action to a target. Tracks whether the irreversible step was sent, which decides
 * whether a failure means "no effect" or "in doubt".
 */
export class SendAttempt {
  /** Once true, no failure proves that the action had no effect. */
  isSent = false;
  stopReason?: 'timeout' | 'cancelled' | 'interrupted';
  readonly #stop = new AbortController();
  readonly #finished = new AbortController();
  readonly #timers: NodeJS.Timeout[] = [];
  readonly #began = performance.now();

  private constructor(
    private readonly context: RemoteContext,
    /** Names the action at the start of each summary, such as "POST shop.example/orders". */
    readonly what: string,
    cancelGraceMs: number,
  ) {
    const { timeoutMs, cancelled, interrupted } = context;
    const stopIn = (delayMs: number, reason: SendAttempt['stopReason']): void =>
      void this.#timers.push(setTimeout(() => this.#abort(reason), delayMs));
    const on = (signal: AbortSignal, react: () => void): void =>
      signal.aborted ? react() : signal.addEventListener('abort', react, { signal: this.#finished.signal });
    stopIn(timeoutMs, 'timeout');
    on(cancelled, () =>
      this.#mayHaveEffect ? stopIn(cancelGraceMs, 'cancelled') : this.#abort('cancelled'),
    );
    // During shutdown, a write that was already sent keeps waiting for its answer until the worker exits.
    on(interrupted, () => this.#mayHaveEffect || this.#abort('interrupted'));
  }

  /** Runs `work`, and turns any error into an outcome that claims no more than is known about the effect. */
  static async run(
    context: RemoteContext,
    what: string,
    work: (sendAttempt: SendAttempt) => Promise<Outcome>,
    cancelGraceMs = CANCEL_GRACE_MS,
  ): Promise<Outcome> {
    const sendAttempt = new SendAttempt(context, oneLine(context.known.maskText(what), 100), cancelGraceMs);
    try {
      return await applySuccessRule(context.destination, await work(sendAttempt));
    } catch (error) {
      return sendAttempt.#outcomeOf(error);
    } finally {
      sendAttempt.#finished.abort();
      for (const timer of sendAttempt.#timers) clearTimeout(timer);
    }
  }

  /** Aborts on a timeout, a cancel or the worker's shutdown. */
  get signal(): AbortSignal {
    return this.#stop.signal;
  }

  get #mayHaveEffect(): boolean {
    return this.isSent && this.context.destination.writes;
  }

  /** Records the intent to send. Call once the connection is ready, and send immediately afterwards. */
  async beforeSend(socket: Socket, recoveryToken: Json = {}): Promise<void> {
    const { arm, destination, resend } = this.context;
    this.signal.throwIfAborted();
    await arm(destination.writes ? recoveryToken : null);
    // If this process was suspended, the time limit may have passed without its timer firing yet.
    if (performance.now() - this.#began >= this.context.timeoutMs) this.#abort('timeout');
    this.signal.throwIfAborted();
    if (!socket.writable) throw new TransientError('It closed the connection before anything was sent');
    if (resend && Date.now() > resend.notAfter) throw new Error("The idempotency key's window has closed");
    this.isSent = true;
  }

  /** The outcome of an unclear answer: a write that was sent is in doubt, and a read has simply failed. */
  unclear(cause: string, failure: Outcome['error']): Outcome {
    if (this.#mayHaveEffect) return answerLost(this.what, cause);
    return { effect: 'none', summary: `${this.what} failed`, ranToEnd: true, error: failure };
  }

  /** Makes text from the target safe to quote: masked, shortened and on one line. */
  quoted(text: string, length = 400): string {
    return oneLine(this.context.known.maskText(text), length);
  }

  #abort(reason: SendAttempt['stopReason']): void {
    this.stopReason ??= reason;
    this.#stop.abort();
  }

  #outcomeOf(thrown: unknown): Outcome {
    const error = thrown instanceof AggregateError ? thrown.errors[0] : thrown;
    const limit = formatSeconds(this.context.timeoutMs);
    const cause = this.quoted(messageOf(error));
    if (this.#mayHaveEffect) {
      if (this.stopReason === 'timeout') return answerLost(this.what, `no answer came within ${limit}`);
      if (this.stopReason === 'cancelled')
        return answerLost(this.what, 'was cancelled before its answer came');
      return answerLost(this.what, `no whole answer came (${cause})`);
    }
    if (this.stopReason === 'interrupted' || hasCode(error, 'store_unavailable')) throw error;
    const failed = (code: WritError['code'], message: string): Outcome => ({
      effect: 'none',
      summary: `${this.what} had no effect`,
      ranToEnd: false,
      error: { code, message },
    });
    if (this.stopReason === 'cancelled')
      return failed('cancelled', 'It was cancelled, and changed nothing. Send a new operationId to run it.');
    if (this.stopReason === 'timeout')
      return failed(
        'timeout',
        `It did not end within ${limit}, and changed nothing. Raise timeoutMs if it needs longer.`,
      );
    if (error instanceof WritError) return failed(error.code, this.quoted(error.message, 2000));
    return {
      ...failed(
        'target_unreachable',
        `${cause}. Nothing was changed. Check the target and its entry in writ.yaml, then send a new operationId.`,
      ),
      problem: cause,
      isTransient: error instanceof TransientError || hasErrno(error, ...TRANSIENT_ERRNOS),
    };
  }
}
