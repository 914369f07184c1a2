import { noteApproval } from '../approval-notice.js';
import { type CommonOptions, connect } from '../connect.js';
import { printJson } from '../print.js';
import { conclude, untilSettled } from './wait.js';

export async function compensate(
  id: string,
  options: CommonOptions & { dryRun?: boolean },
): Promise<number | undefined> {
  const client = await connect(options);
  const request = await client.compensationOf(id);
  if (options.dryRun) return void (await printJson(request));
  return conclude(await untilSettled(client, await client.submit(request, undefined, noteApproval)), options);
}
