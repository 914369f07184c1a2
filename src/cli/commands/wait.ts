import type { WritClient } from '../../client/client.js';
import type { Observation } from '../../shared/observation.js';
import { type CommonOptions, connect } from '../connect.js';
import { statusExitCodes } from '../exit-codes.js';
import { printObservation } from '../print.js';
import { withProgress } from '../progress.js';

export async function wait(id: string, options: CommonOptions): Promise<number> {
  return conclude(await waitFor(await connect(options), id), options);
}

function waitFor(client: WritClient, id: string): Promise<Observation> {
  return withProgress((progress) => client.wait(id, (observation) => progress.showOperation(observation)));
}

/** Goes on waiting if the first answer was not the last. */
export async function untilSettled(client: WritClient, first: Observation): Promise<Observation> {
  return first.status === 'running' ? waitFor(client, first.operationId) : first;
}

export async function conclude(observation: Observation, options: CommonOptions): Promise<number> {
  await printObservation(observation, options);
  return statusExitCodes[observation.status];
}
