import { hasCode } from '../../shared/errors.js';
import type { Observation } from '../../shared/observation.js';
import { type CommonOptions, connect } from '../connect.js';
import { statusExitCodes } from '../exit-codes.js';
import { printObservation } from '../print.js';
import { untilSettled } from '../submit-and-wait.js';

/**
 * How long a repeated cancel waits. Saving a large output can take longer than the gateway's default wait.
 */
const SECOND_WAIT = '20s';

/** Cancels an operation, and exits 0 only once Writ has confirmed that all its processes have ended. */
export async function cancel(id: string, options: CommonOptions): Promise<number> {
  const client = await connect(options);
  const first = await client.cancel(id).catch((error): Promise<Observation> => {
    if (!hasCode(error, 'stop_unconfirmed')) throw error;
    return client.cancel(id, SECOND_WAIT);
  });
  const settled = await untilSettled(client, first);
  // Cancel again if a background process runs: the action may have left it behind after the first cancel.
  const last = settled.background?.running ? await client.cancel(id, SECOND_WAIT) : settled;
  await printObservation(last, options);
  return last.status === 'unknown' ? statusExitCodes.unknown : 0;
}
