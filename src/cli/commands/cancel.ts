import { type CommonOptions, connect } from '../connect.js';
import { untilSettled } from '../operate.js';
import { printObservation } from '../print.js';

export async function cancel(id: string, options: CommonOptions): Promise<void> {
  const client = await connect(options);
  await printObservation(await untilSettled(client, await client.cancel(id)), options);
}
