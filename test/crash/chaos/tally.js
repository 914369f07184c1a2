import { mishaps } from '../../support/targets/shop.js';
import { losses } from './plan.js';

/** More sends than any caller makes for one write. */
const WATCHED_SENDS = 32;

/**
 * Gives each write of an operation its planned losses, and counts its effects at the target. The two writes
 * of an operation are identical, so an effect belongs to the write that was under way when it landed.
 */
export class Tally {
  /** For each operation, how many effects there were as each of its writes began. */
  #starts = new Map();
  #listeners = new Map();

  constructor(world) {
    this.world = world;
  }

  beginWrite({ id, kind, writes }, at) {
    const starts = this.#starts.get(id) ?? [];
    if (starts.length > at) return;
    const book = this.world.shop.of(id);
    this.#starts.set(id, [...starts, book.orders.length]);
    const planned = writes[at].lost.map((loss) => losses[loss]);
    if (['sql', 'mysql'].includes(kind.name))
      for (const [what] of planned) this.world.lose(kind.name, id, what);
    else
      book.plan = Array.from({ length: WATCHED_SENDS }, (_, send) =>
        this.#watched(id, planned[send]?.[1] ?? mishaps.none),
      );
  }

  /** The listener runs when the shop applies an order, before any answer leaves. Undefined removes it. */
  onEffect(id, listener) {
    this.#listeners.set(id, listener);
  }

  /** One count for each write that began. */
  async effectsOf({ id, kind }) {
    const starts = this.#starts.get(id);
    const total = await this.world.effectsOf(kind.name, id);
    return starts.map((start, at) => (starts[at + 1] ?? total) - start);
  }

  #watched(id, mishap) {
    return ({ apply, ...send }) =>
      mishap({
        ...send,
        apply: () => {
          const order = apply();
          this.#listeners.get(id)?.();
          return order;
        },
      });
  }
}
