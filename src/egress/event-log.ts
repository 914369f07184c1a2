import { logFailure } from '../shared/background-failure.js';
import { limits } from '../shared/limits.js';
import type { EgressEvent } from '../shared/network/events.js';
import { LedgerUnavailable } from '../stores/ledger/database/outage.js';
import { now } from '../stores/ledger/database/tables.js';
import type { EgressEvents } from '../stores/ledger/operations/egress-events.js';

const SAVE_EVERY_MS = 1000;

/**
 * Records one process's network events. They are saved to the ledger in batches, since each commit waits for the
 * disk.
 */
export class EventLog {
  readonly #open = new Map<EgressEvent, number>();
  #unsaved = new Map<number, EgressEvent>();
  #saving: Promise<void> = Promise.resolve();
  #timer?: NodeJS.Timeout;

  constructor(
    private readonly store: EgressEvents,
    private readonly operationKey: string,
    private readonly by: EgressEvent['by'],
    /** The number of events so far. The operation's other open sessions update the same object. */
    private readonly count: { events: number },
  ) {}

  /** Whether the operation has exceeded its limit on the number of requests. */
  get isFull(): boolean {
    return this.count.events > limits.egressRequests;
  }

  get openEvents(): EgressEvent[] {
    return [...this.#open.keys()];
  }

  /** Starts an event. Of the requests beyond the operation's limit, only the first is recorded. */
  begin(request: Pick<EgressEvent, 'method' | 'host' | 'url'>): EgressEvent {
    const event = { at: now(), by: this.by, ...request, sentBytes: 0, receivedBytes: 0 };
    if (!this.isFull) this.#open.set(event, ++this.count.events);
    this.touch(event);
    return event;
  }

  /** Marks an event as changed, so that the next batch saves it. */
  touch(event: EgressEvent): void {
    const position = this.#open.get(event);
    if (position === undefined) return;
    this.#unsaved.set(position, event);
    this.#saveSoon();
  }

  #saveSoon(): void {
    this.#timer ??= setTimeout(() => this.save().catch(logFailure('Saving network events')), SAVE_EVERY_MS);
  }

  end(event: EgressEvent): void {
    event.durationMs ??= Date.now() - Date.parse(event.at);
    this.touch(event);
    this.#open.delete(event);
  }

  save(): Promise<void> {
    const write = async (): Promise<void> => {
      clearTimeout(this.#timer);
      this.#timer = undefined;
      const batch = this.#unsaved;
      if (batch.size === 0) return;
      this.#unsaved = new Map();
      await this.store.save(this.operationKey, batch).catch((error) => {
        this.#unsaved = new Map([...batch, ...this.#unsaved]);
        if (error instanceof LedgerUnavailable) this.#saveSoon();
        throw error;
      });
    };
    this.#saving = this.#saving.then(write, write);
    return this.#saving;
  }
}
