import { type CommonOptions, connect } from '../connect.js';
import { conclude, operate } from '../operate.js';
import { printJson } from '../print.js';

export async function compensate(id: string, options: CommonOptions & { dryRun?: boolean }): Promise<number> {
  const client = await connect(options);
  const request = await client.compensationOf(id);
  if (!options.dryRun) return conclude(await operate(client, request), options);
  await printJson(request);
  return 0;
}
