import type { Action, ActionType, PayloadOf } from '../../shared/actions/index.js';
import type { Channel } from './channel.js';

/** Each is loaded when it is first used, since some bring a large client with them. */
const channels: { [Type in ActionType]: () => Promise<Channel<PayloadOf<Type>, never>> } = {
  shell: async () => (await import('./shell.js')).shellChannel,
  files: async () => (await import('./files.js')).filesChannel,
  http: async () => (await import('./http.js')).httpChannel,
  sql: async () => (await import('./sql/channel.js')).sqlChannel,
  mcp: async () => (await import('./mcp.js')).mcpChannel,
  ssh: async () => (await import('./ssh/channel.js')).sshChannel,
  verify: async () => (await import('./verify.js')).verifyChannel,
};

/** The caller knows, from the action's needs, which context it takes. */
export function channelOf<Context>({
  actionType,
}: Action): Promise<Channel<Action['actionPayload'], Context>> {
  return channels[actionType]() as Promise<Channel<Action['actionPayload'], Context>>;
}
