import { type CommonOptions, connect } from '../connect.js';
import { conclude, untilSettled } from '../operate.js';

export async function reconcile(id: string, options: CommonOptions): Promise<number> {
  const client = await connect(options);
  return conclude(await untilSettled(client, await client.reconcile(id)), options);
}
