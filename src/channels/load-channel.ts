import { failIfDamaged } from '../environments/damage.js';
import { hasCode } from '../shared/errors.js';
import { type Action, type ActionType, needsOfAction, type PayloadOf } from './actions.js';
import type { Channel, SandboxContext } from './channel.js';
import { lostWithSandbox } from './common/process-channel.js';

type Payload = Action['actionPayload'];

/** Each is loaded when it is first used, since some bring a large client with them. */
const channels: {
  [Type in ActionType]: (payload: PayloadOf<Type>) => Promise<Channel<PayloadOf<Type>, never>>;
} = {
  shell: async () => (await import('./shell/channel.js')).shellChannel,
  files: async () => (await import('./files/channel.js')).filesChannel,
  http: async () => (await import('./http/channel.js')).httpChannel,
  sql: async () => (await import('./sql/channel.js')).sqlChannel,
  mcp: async ({ target }) =>
    target === undefined
      ? (await import('./mcp/stdio.js')).stdioMcpChannel
      : (await import('./mcp/remote.js')).mcpChannel,
  code: async () => (await import('./code/channel.js')).codeChannel,
  browser: async () => (await import('./browser/channel.js')).browserChannel,
  desktop: async () => (await import('./desktop/channel.js')).desktopChannel,
  person: async () => (await import('./person/channel.js')).personChannel,
  process: async () => (await import('./process/channel.js')).backgroundChannel,
  tcp: async () => (await import('./tcp/channel.js')).tcpChannel,
  environment: async () => (await import('./environment/channel.js')).environmentChannel,
  template: async () => (await import('./template/channel.js')).templateChannel,
  ssh: async () => (await import('./ssh/channel.js')).sshChannel,
  verify: async () => (await import('./verify/channel.js')).verifyChannel,
};

/** The caller knows, from the action's needs, which context it takes. */
export async function channelOf<Context>(action: Action): Promise<Channel<Payload, Context>> {
  const { actionType, actionPayload } = action;
  const channel = (await channels[actionType](actionPayload as never)) as Channel<Payload, SandboxContext>;
  // The environment channel deals with damage itself, since it may be ending the sandbox.
  const isChecked = needsOfAction(action).sandbox && actionType !== 'environment';
  return (isChecked ? checkingDisk(channel) : channel) as Channel<Payload, Context>;
}

/** An action is no success if the host could not store what it wrote in its sandbox. */
function checkingDisk(channel: Channel<Payload, SandboxContext>): Channel<Payload, SandboxContext> {
  const { perform, recover } = channel;
  return {
    ...channel,
    perform: async (payload, context) =>
      failIfDamaged(context.step, context.sandbox, await perform(payload, context)),
    recover:
      recover &&
      (async (payload, note, context) => {
        const { provider, id } = context.sandbox;
        const found = await recover(payload, note, context).catch((error) =>
          // No later try would find the sandbox whole.
          hasCode(error, 'sandbox_lost') && provider.hasLostWrites?.(id)
            ? lostWithSandbox(id)
            : Promise.reject(error),
        );
        return found === 'never_sent' ? found : failIfDamaged(context.step, context.sandbox, found);
      }),
  };
}
