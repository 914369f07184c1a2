import { defineChannelByPayload } from '../define-channel.js';
import { mcp } from './action.js';

/** Only the implementation that is used gets loaded, because the client for remote servers is large. */
export const channel = defineChannelByPayload(mcp, async ({ target }) =>
  target === undefined
    ? (await import('./stdio.js')).stdioMcpChannel
    : (await import('./remote.js')).mcpChannel,
);
