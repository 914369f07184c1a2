import { printApprovalNotice } from '../approval-notice.js';
import { type CommonOptions, connect } from '../connect.js';
import { printJson } from '../print.js';
import { printOutcome, untilSettled } from '../submit-and-wait.js';

export async function compensate(id: string, options: CommonOptions & { dryRun?: boolean }): Promise<number> {
  const client = await connect(options);
  if (options.dryRun) {
    await printJson(await client.compensationOf(id));
    return 0;
  }
  const first = await client.compensate(id, '1s', printApprovalNotice);
  return printOutcome(await untilSettled(client, first), options);
}
