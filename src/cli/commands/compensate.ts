import { type CommonOptions, connect } from '../connect.js';
import { printJson } from '../print.js';
import { printOutcome, submitAndWait } from '../submit-and-wait.js';

export async function compensate(id: string, options: CommonOptions & { dryRun?: boolean }): Promise<number> {
  const client = await connect(options);
  const request = await client.compensationOf(id);
  if (!options.dryRun) return printOutcome(await submitAndWait(client, request), options);
  await printJson(request);
  return 0;
}
