import type { Outcome } from '../../shared/outcome.js';
import type { Channel } from './channel.js';

const nothingDone: Outcome = { effect: 'none', summary: 'No action', ranToEnd: true };

/** Does nothing, so that an operation can consist of its checks. */
export const verifyChannel: Channel<unknown> = {
  perform: async () => nothingDone,
  recover: async () => nothingDone,
  stop: async () => {},
};
