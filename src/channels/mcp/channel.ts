import { defineChannelByPayload } from '../define-channel.js';
import { mcp } from './action.js';

/** Only the implementation that is used gets loaded, because the client for remote servers is large. */
export const channel = defineChannelByPayload(mcp, async (payload, target) => {
  if (payload.target === undefined) return (await import('./stdio.js')).stdioMcpChannel;
  if (target?.kind === 'stdio') return (await import('./stdio-target.js')).stdioTargetChannel;
  return (await import('./remote.js')).mcpChannel;
});
