import { failIfDamaged } from '../environments/damage.js';
import { hasCode } from '../shared/errors.js';
import { type Action, needsOfAction } from './actions.js';
import type { Channel, SandboxContext } from './channel.js';
import { lostWithSandbox } from './common/process-channel.js';
import type { ChannelDefinition } from './define-channel.js';

type Payload = Action['actionPayload'];

/** A channel is loaded when it is first used, because some bring a large client library with them. */
export async function channelOf<Context>(action: Action): Promise<Channel<Payload, Context>> {
  const { actionType, actionPayload } = action;
  const loaded: { channel: ChannelDefinition<Payload> } = await import(`./${actionType}/channel.js`);
  const channel = (await loaded.channel.implementationFor(actionPayload)) as Channel<
    Payload,
    SandboxContext<'lifecycle'>
  >;
  // The environment channel deals with damage itself, since it may be ending the sandbox.
  const isChecked = needsOfAction(action).sandbox && actionType !== 'environment';
  return (isChecked ? checkingDisk(channel) : channel) as Channel<Payload, Context>;
}

/** An action is no success if the host could not store what it wrote in its sandbox. */
function checkingDisk(
  channel: Channel<Payload, SandboxContext<'lifecycle'>>,
): Channel<Payload, SandboxContext<'lifecycle'>> {
  const { perform, recover } = channel;
  return {
    ...channel,
    perform: async (payload, context) =>
      failIfDamaged(context.lifecycle, context.sandbox, await perform(payload, context)),
    recover:
      recover &&
      (async (payload, note, context) => {
        const { provider, id } = context.sandbox;
        const found = await recover(payload, note, context).catch(async (error) =>
          // No later try would find the sandbox whole.
          hasCode(error, 'sandbox_lost') && (await provider.hasLostWrites(id))
            ? lostWithSandbox(id)
            : Promise.reject(error),
        );
        return found === 'never_sent' ? found : failIfDamaged(context.lifecycle, context.sandbox, found);
      }),
  };
}
