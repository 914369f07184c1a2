import { printApprovalNotice } from '../approval-notice.js';
import { type CommonOptions, connect } from '../connect.js';
import { checkDraft, readDocument } from '../request-file.js';
import { printOutcome, untilSettled } from '../submit-and-wait.js';

export interface SubmitOptions extends CommonOptions {
  wait?: boolean;
}

export async function submit(file: string, options: SubmitOptions): Promise<number> {
  return submitDocument(await readDocument(file), options);
}

export async function submitDocument(document: unknown, options: SubmitOptions): Promise<number> {
  const { draft, tenant } = checkDraft(document, options);
  const client = await connect({ tenant }, { startIfDown: true });
  const first = await client.submit(
    draft,
    undefined,
    options.wait === false ? undefined : printApprovalNotice,
  );
  return printOutcome(options.wait === false ? first : await untilSettled(client, first), options);
}
