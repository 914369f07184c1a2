import { failIfDamaged } from '../environments/damage.js';
import { hasCode } from '../shared/errors.js';
import type { Target } from '../shared/network/targets.js';
import { type Action, needsOfAction } from './actions.js';
import type { Channel, SandboxContext } from './channel.js';
import { lostWithSandbox } from './common/process-channel.js';
import type { ChannelDefinition } from './define-channel.js';

type Payload = Action['actionPayload'];

/**
 * Imports the action's channel on first use, because some channels load a large client library. `target` is
 * needed only where the kind of target decides how the action runs.
 */
export async function channelOf<Context>(
  action: Action,
  target?: Target,
): Promise<Channel<Payload, Context>> {
  const { actionType, actionPayload } = action;
  const loaded: { channel: ChannelDefinition<Payload> } = await import(`./${actionType}/channel.js`);
  const channel = (await loaded.channel.implementationFor(actionPayload, target)) as Channel<
    Payload,
    SandboxContext<'lifecycle'>
  >;
  // The environment channel checks for lost disk writes itself, because it may be destroying the sandbox.
  const isChecked = needsOfAction(action).sandbox && actionType !== 'environment';
  return (isChecked ? withDiskDamageCheck(channel) : channel) as Channel<Payload, Context>;
}

/** Wraps a channel so that an action fails if the host's disk lost what the action wrote in its sandbox. */
function withDiskDamageCheck(
  channel: Channel<Payload, SandboxContext<'lifecycle'>>,
): Channel<Payload, SandboxContext<'lifecycle'>> {
  const { perform, recover } = channel;
  return {
    ...channel,
    perform: async (payload, context) =>
      failIfDamaged(context.lifecycle, context.sandbox, await perform(payload, context)),
    recover:
      recover &&
      (async (payload, recoveryToken, context) => {
        const { provider, id } = context.sandbox;
        const found = await recover(payload, recoveryToken, context).catch(async (error) =>
          // Report a sandbox whose disk writes were lost as gone. The damage is permanent, so a retry would
          // not help.
          hasCode(error, 'sandbox_lost') && (await provider.hasLostWrites(id))
            ? lostWithSandbox(id)
            : Promise.reject(error),
        );
        return !found || found === 'never_sent'
          ? found
          : failIfDamaged(context.lifecycle, context.sandbox, found);
      }),
  };
}
