import type { Action, ActionType, PayloadOf } from '../../shared/actions/index.js';
import type { Channel } from './channel.js';
import { filesChannel } from './files.js';
import { shellChannel } from './shell.js';
import { verifyChannel } from './verify.js';

const channels: { [Type in ActionType]: Channel<PayloadOf<Type>> } = {
  shell: shellChannel,
  files: filesChannel,
  verify: verifyChannel,
};

export function channelOf({ actionType }: Action): Channel<Action['actionPayload']> {
  return channels[actionType] as Channel<Action['actionPayload']>;
}
