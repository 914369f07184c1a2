import { oneLine } from '../../shared/text.js';
import { defineChannel } from '../define-channel.js';
import { person } from './action.js';

/** The person may act at any later time, so the operation stays in doubt until someone resolves it. */
export const channel = defineChannel(person, {
  async perform({ instructions }, { arm }) {
    await arm(null);
    const message =
      'It waits for a person. Do what result.instructions say, then run `writ resolve ID --effect applied`.';
    return {
      effect: 'unknown',
      summary: `A person is asked: ${oneLine(instructions, 200)}`,
      ranToEnd: false,
      result: { instructions },
      error: { code: 'awaiting_person', message },
    };
  },
});
