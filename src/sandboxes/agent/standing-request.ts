import { setTimeout as sleep } from 'node:timers/promises';
import type { Session } from '../../guest/protocol/session.js';
import type { AgentStream } from '../../guest/protocol/stream.js';
import { logFailure } from '../../shared/background-failure.js';
import { hasCode } from '../../shared/errors.js';

const FIRST_PAUSE_MS = 50;
const LONGEST_PAUSE_MS = 2000;
const END_WITHIN_MS = 1000;

const closeOf = (stream: AgentStream): Promise<unknown> =>
  stream.closed ? Promise.resolve() : new Promise((resolve) => stream.once('close', resolve));

/**
 * A request that holds for as long as its stream is open, such as one to listen on a port. If the stream breaks, the
 * request is sent again, until it is ended or the sandbox is gone.
 */
export class StandingRequest {
  #stream?: AgentStream;
  #hasEnded = false;

  constructor(
    private readonly session: () => Promise<Session>,
    private readonly request: () => object,
  ) {}

  /** Resolves when the agent has accepted the request. */
  async begin(): Promise<void> {
    await this.#send();
    void this.#keepUp();
  }

  /** Resolves when the agent has passed on what it had received, or has taken too long for that. */
  async end(): Promise<void> {
    this.#hasEnded = true;
    const stream = this.#stream;
    if (!stream) return;
    const timer = setTimeout(() => stream.destroy(), END_WITHIN_MS);
    await closeOf(stream.end());
    clearTimeout(timer);
  }

  async #send(): Promise<void> {
    const session = await this.session();
    if (this.#hasEnded) return;
    this.#stream = session.open(this.request()).resume();
    await this.#stream.reply;
  }

  async #keepUp(): Promise<void> {
    for (let pauseMs = FIRST_PAUSE_MS; this.#stream; ) {
      await closeOf(this.#stream);
      if (!this.#hasEnded) await sleep(pauseMs, undefined, { ref: false });
      if (this.#hasEnded) return;
      try {
        await this.#send();
        pauseMs = FIRST_PAUSE_MS;
      } catch (error) {
        if (hasCode(error, 'sandbox_lost')) return;
        logFailure("Reopening a sandbox's network")(error);
        pauseMs = Math.min(2 * pauseMs, LONGEST_PAUSE_MS);
      }
    }
  }
}
