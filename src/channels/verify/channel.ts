import type { Channel } from '../channel.js';

/** Does nothing, so that an operation can consist of its checks. */
export const verifyChannel: Channel<unknown, unknown> = {
  perform: async () => ({ effect: 'none', summary: 'No action', ranToEnd: true }),
};
