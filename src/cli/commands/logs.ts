import { followOutput } from '../../client/follow-output.js';
import { type CommonOptions, connect } from '../connect.js';
import { reportSkip, write } from '../print.js';

export async function logs(id: string, options: CommonOptions & { follow?: boolean }): Promise<void> {
  await followOutput(
    await connect(options),
    id,
    { write, skip: reportSkip, background: true },
    options.follow ?? false,
  );
}
