import { type CommonOptions, connect } from '../connect.js';
import { printOutcome, waitFor } from '../submit-and-wait.js';

export async function wait(id: string, options: CommonOptions): Promise<number> {
  return printOutcome(await waitFor(await connect(options), id), options);
}
