import type { Action, ActionType, PayloadOf } from '../../shared/actions/index.js';
import type { Channel } from './channel.js';

/** Each is loaded when it is first used, since some bring a large client with them. */
const channels: {
  [Type in ActionType]: (payload: PayloadOf<Type>) => Promise<Channel<PayloadOf<Type>, never>>;
} = {
  shell: async () => (await import('./shell.js')).shellChannel,
  files: async () => (await import('./files.js')).filesChannel,
  http: async () => (await import('./http.js')).httpChannel,
  sql: async () => (await import('./sql/channel.js')).sqlChannel,
  mcp: async ({ target }) =>
    target === undefined
      ? (await import('./mcp-stdio.js')).stdioMcpChannel
      : (await import('./mcp.js')).mcpChannel,
  code: async () => (await import('./code/channel.js')).codeChannel,
  browser: async () => (await import('./browser/channel.js')).browserChannel,
  desktop: async () => (await import('./desktop/channel.js')).desktopChannel,
  person: async () => (await import('./person.js')).personChannel,
  process: async () => (await import('./background.js')).backgroundChannel,
  tcp: async () => (await import('./tcp.js')).tcpChannel,
  environment: async () => (await import('./environment.js')).environmentChannel,
  template: async () => (await import('./template.js')).templateChannel,
  ssh: async () => (await import('./ssh/channel.js')).sshChannel,
  verify: async () => (await import('./verify.js')).verifyChannel,
};

/** The caller knows, from the action's needs, which context it takes. */
export function channelOf<Context>({
  actionType,
  actionPayload,
}: Action): Promise<Channel<Action['actionPayload'], Context>> {
  return channels[actionType](actionPayload as never) as Promise<Channel<Action['actionPayload'], Context>>;
}
