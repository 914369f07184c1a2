import type { BlockReason } from '../shared/network/events.js';

/** The proxy's own refusal, as against a failure to reach the other side. */
export class Blocked extends Error {
  override readonly name = 'Blocked';

  constructor(
    readonly reason: BlockReason,
    /** Either the rule that would allow it, or why none would. */
    readonly remedy: { rule?: string; detail?: string },
  ) {
    const { rule, detail } = remedy;
    super([detail, rule && `To allow it, add "${rule}" to network.allow.`].filter(Boolean).join(' '));
  }
}
