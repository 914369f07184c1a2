import type { BlockReason } from '../shared/network/events.js';

/** Thrown when Writ refuses a request, as opposed to failing to reach the server. */
export class Blocked extends Error {
  override readonly name = 'Blocked';

  constructor(
    readonly reason: BlockReason,
    /** The rule that would allow the request, or the reason that no rule would. */
    readonly remedy: { rule?: string; detail?: string },
  ) {
    const { rule, detail } = remedy;
    super([detail, rule && `To allow it, add "${rule}" to network.allow.`].filter(Boolean).join(' '));
  }
}
