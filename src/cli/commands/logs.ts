import { followOutput } from '../../client/follow-output.js';
import type { StreamName } from '../../shared/observation.js';
import { formatBytes } from '../../shared/text.js';
import { type CommonOptions, connect } from '../connect.js';
import { write } from '../print.js';

export async function logs(id: string, options: CommonOptions & { follow?: boolean }): Promise<undefined> {
  await followOutput(
    await connect(options),
    id,
    { write, skip: reportSkip, background: true },
    options.follow ?? false,
  );
}

export function reportSkip(stream: StreamName, bytes: number): void {
  process.stderr.write(
    `\nwrit: skipped ${formatBytes(bytes)} of ${stream}; \`writ logs\` has it all at the end\n`,
  );
}
