import type { EgressEvent } from '../shared/network/events.js';
import { Blocked } from './blocked.js';

const isOpen = ({ durationMs }: EgressEvent): boolean => durationMs === undefined;

/** What a browser has sent during one action. A click has no answer of its own, so this is what tells its effect. */
export class Traffic {
  readonly events: EgressEvent[] = [];
  /** Those that have left. One that found no connection is not among them. */
  readonly #writes: EgressEvent[] = [];

  /** Writes that may have happened, with the idempotency key that each carried. */
  readonly #lost = new Map<EgressEvent, string | undefined>();

  /** Just before a write leaves. After a lost answer only a retry under its key may, since a page's script could be trying again. */
  sending(event: EgressEvent, isRetry = false): void {
    if (this.lost && !isRetry)
      throw new Blocked('write_in_doubt', { detail: 'An earlier write got no clear answer.' });
    this.#writes.push(event);
  }

  lose(event: EgressEvent, key?: string): void {
    this.#lost.set(event, key);
  }

  /** The target has answered a retry under this key. */
  settle(key: string): void {
    for (const [event, carried] of this.#lost) if (carried === key) this.#lost.delete(event);
  }

  get lost(): EgressEvent | undefined {
    return this.#lost.keys().next().value;
  }

  get hasSent(): boolean {
    return this.#writes.length > 0;
  }

  get hasWritten(): boolean {
    return this.#writes.some(({ status = 0, answerLost }) => answerLost || status < 400 || status >= 500);
  }

  get isWriting(): boolean {
    return this.events.some((event) => event.writes && isOpen(event) && event.status === undefined);
  }

  /** Of the events from this place in the list on. A WebSocket stays open, and does not count. */
  isBusySince(place: number): boolean {
    return this.events.slice(place).some((event) => isOpen(event) && event.status !== 101);
  }
}
