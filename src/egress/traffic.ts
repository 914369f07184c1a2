import type { EgressEvent } from '../shared/network/events.js';
import { Blocked } from './blocked.js';

const isOpen = ({ durationMs }: EgressEvent): boolean => durationMs === undefined;

/**
 * The requests that a browser has made during one action. A click returns no result, so Writ judges from
 * these requests whether the action changed anything.
 */
export class Traffic {
  readonly events: EgressEvent[] = [];
  /** The writes that were sent. A write that got no connection is not listed. */
  readonly #writes: EgressEvent[] = [];

  /** Writes that may have happened, with the idempotency key that each carried. */
  readonly #lost = new Map<EgressEvent, string | undefined>();

  /**
   * Call just before a write is sent. After a lost answer, only a retry under the same idempotency key is allowed,
   * since the page's script could be repeating the write.
   */
  beforeWrite(event: EgressEvent, isRetry = false): void {
    if (this.lost && !isRetry)
      throw new Blocked('write_in_doubt', { detail: 'An earlier write got no clear answer.' });
    this.#writes.push(event);
  }

  markLost(event: EgressEvent, key?: string): void {
    this.#lost.set(event, key);
  }

  /** Clears the lost writes with this idempotency key, once the target has answered a retry. */
  clearLost(key: string): void {
    for (const [event, carried] of this.#lost) if (carried === key) this.#lost.delete(event);
  }

  /** The first write that got no clear response, if any. */
  get lost(): EgressEvent | undefined {
    return this.#lost.keys().next().value;
  }

  /** Whether any write was sent. */
  get hasSent(): boolean {
    return this.#writes.length > 0;
  }

  /** Whether any write may have taken effect. Only a 4xx response shows that a write did not. */
  get hasWritten(): boolean {
    return this.#writes.some(({ status = 0, answerLost }) => answerLost || status < 400 || status >= 500);
  }

  /** Whether a write is still waiting for its response. */
  get isWriting(): boolean {
    return this.events.some((event) => event.writes && isOpen(event) && event.status === undefined);
  }

  /** Whether any request from this index of `events` on is still open. A WebSocket stays open, and does not count. */
  isBusySince(index: number): boolean {
    return this.events.slice(index).some((event) => isOpen(event) && event.status !== 101);
  }
}
