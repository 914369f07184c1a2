import { failIfDamaged } from '../environments/damage.js';
import { hasCode, messageOf, WritError } from '../shared/errors.js';
import type { Target } from '../shared/network/targets.js';
import { oneLine } from '../shared/text.js';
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
  const channel = (await importChannel(action, target)) as Channel<Payload, SandboxContext<'lifecycle'>>;
  // The environment channel checks for lost disk writes itself, because it may be destroying the sandbox.
  const isChecked = needsOfAction(action).sandbox && action.actionType !== 'environment';
  return (isChecked ? withDiskDamageCheck(channel) : channel) as Channel<Payload, Context>;
}

/** Node remembers a failed import, so a retry cannot help. A WritError fails an action that has not started. */
async function importChannel(
  { actionType, actionPayload }: Action,
  target?: Target,
): Promise<Channel<Payload, never>> {
  try {
    const loaded: { channel: ChannelDefinition<Payload> } = await import(`./${actionType}/channel.js`);
    return await loaded.channel.implementationFor(actionPayload, target);
  } catch (cause) {
    throw new WritError(
      'internal',
      `The worker could not load its code for ${actionType} actions (${oneLine(messageOf(cause), 300)}). Reinstall Writ, and restart the worker.`,
      { cause },
    );
  }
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
