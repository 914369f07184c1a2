import { type CommonOptions, connect } from '../connect.js';
import { printObservation } from '../print.js';
import { waitFor } from './wait.js';

export async function cancel(id: string, options: CommonOptions): Promise<undefined> {
  const client = await connect(options);
  await client.cancel(id, '0');
  await printObservation(await waitFor(client, id), options);
}
