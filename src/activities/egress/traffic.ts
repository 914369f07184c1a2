import type { EgressEvent } from '../../shared/network/events.js';
import { Blocked } from './blocked.js';

const isOpen = ({ durationMs }: EgressEvent): boolean => durationMs === undefined;

/** What a browser has sent during one action. A click has no answer of its own, so this is what tells its effect. */
export class Traffic {
  readonly events: EgressEvent[] = [];
  /** Those that have left. One that found no connection is not among them. */
  readonly #writes: EgressEvent[] = [];

  /** Just before a write leaves. After a lost answer none may, since a page's script could be trying again. */
  sending(event: EgressEvent): void {
    if (this.lost) throw new Blocked('write_in_doubt', { detail: 'An earlier write got no clear answer.' });
    this.#writes.push(event);
  }

  /** A write that may have happened. The environment's own server is not the outside world, and leaves no doubt. */
  get lost(): EgressEvent | undefined {
    return this.#writes.find(
      (event) => event.target !== 'sandbox' && (event.status ?? (isOpen(event) ? 0 : 500)) >= 500,
    );
  }

  get hasWritten(): boolean {
    return this.#writes.some(({ status = 0 }) => status < 400 || status >= 500);
  }

  get isWriting(): boolean {
    return this.events.some((event) => event.writes && isOpen(event) && event.status === undefined);
  }

  /** Of the events from this place in the list on. A WebSocket stays open, and does not count. */
  isBusySince(place: number): boolean {
    return this.events.slice(place).some((event) => isOpen(event) && event.status !== 101);
  }
}
