import { followOutput } from '../../client/follow-output.js';
import { streamNames } from '../../shared/observation.js';
import { isMasked } from '../../shared/secrets/flags.js';
import { type CommonOptions, connect } from '../connect.js';
import { printLines, reportSkip, write } from '../print.js';

export async function logs(id: string, options: CommonOptions & { follow?: boolean }): Promise<void> {
  const { result, background } = await followOutput(
    await connect(options),
    id,
    { write, skip: reportSkip, background: true },
    options.follow ?? false,
  );
  for (const name of streamNames.filter((one) => isMasked(background?.[one]) || isMasked(result?.[one])))
    await printLines([`writ: a secret in ${name} was masked: it was replaced with *.`], 'stderr');
}
