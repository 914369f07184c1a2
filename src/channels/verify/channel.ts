import { defineChannel } from '../define-channel.js';
import { verify } from './action.js';

/** Does nothing, so that an operation can consist of its checks. */
export const channel = defineChannel(verify, {
  perform: async () => ({ effect: 'none', summary: 'No action', ranToEnd: true }),
});
