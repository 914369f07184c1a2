import { type CommonOptions, connect } from '../connect.js';
import { printObservation } from '../print.js';
import { untilSettled } from './wait.js';

export async function cancel(id: string, options: CommonOptions): Promise<undefined> {
  const client = await connect(options);
  await printObservation(await untilSettled(client, await client.cancel(id)), options);
}
