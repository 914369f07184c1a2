import { type CommonOptions, connect } from '../connect.js';
import { printOutcome, untilSettled } from '../submit-and-wait.js';

export async function reconcile(id: string, options: CommonOptions): Promise<number> {
  const client = await connect(options);
  return printOutcome(await untilSettled(client, await client.reconcile(id)), options);
}
