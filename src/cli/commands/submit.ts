import { type CommonOptions, connect } from '../connect.js';
import { checkDraft, readDocument } from '../request-file.js';
import { conclude, waitFor } from './wait.js';

export interface SubmitOptions extends CommonOptions {
  wait?: boolean;
}

export async function submit(file: string, options: SubmitOptions): Promise<number> {
  return submitDocument(await readDocument(file), options);
}

export async function submitDocument(document: unknown, options: SubmitOptions): Promise<number> {
  const { draft, tenant } = checkDraft(document, options);
  const client = await connect({ tenant }, { startIfDown: true });
  const first = await client.submit(draft);
  const goesOn = first.status === 'running' && options.wait !== false;
  return conclude(goesOn ? await waitFor(client, first.operationId) : first, options);
}
