import { type CommonOptions, connect } from '../connect.js';
import { conclude, waitFor } from '../operate.js';

export async function wait(id: string, options: CommonOptions): Promise<number> {
  return conclude(await waitFor(await connect(options), id), options);
}
