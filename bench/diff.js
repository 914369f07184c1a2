import { join } from 'node:path';
import { diffOf } from '../dist/client/changes.js';
import { mustRun } from '../test/support/processes.js';
import { change, shell } from '../test/support/stack.js';
import { largeRepository, TRACKED_FILE } from './large-repository.js';
import { amount, byTurns, median, must, ratio, timed, timeOf } from './measure.js';

/** The diff of a one-line change, through the SDK and the CLI. Each may take 3 times `git status`, plus an empty operation. */
export async function diff({ onBubblewrap: stack }) {
  const folder = largeRepository(join(stack.folder, 'diff'));
  const writ = async (...args) => {
    const { code, stdout, stderr } = await stack.cli(args, { timeout: 600_000 });
    if (code !== 0) throw new Error(stderr);
    return stdout;
  };
  const id = 'diff';
  const environment = { id };
  await writ('env', 'create', '--name', id, '--from', folder, '--all');
  const afterEdit = async (read) => {
    const line = `// ${crypto.randomUUID()}`;
    await timeOf(stack, shell(`sed -i '1c${line}' ${TRACKED_FILE}`, { environment }));
    return timed(async () => {
      if (!String(await read()).includes(`+${line}`)) throw new Error('The diff lacks the change');
    });
  };
  const figures = await byTurns(
    {
      status: () => timed(() => mustRun(['git', '-C', folder, 'status', '--porcelain'])),
      sdk: () => afterEdit(async () => Buffer.from((await diffOf(stack.client, id)).patch)),
      emptyBySdk: () => timeOf(stack, shell('true', { environment })),
      cli: () => afterEdit(() => writ('diff', id)),
      emptyByCli: () => timed(() => writ('run', '--env', id, '--', 'true')),
    },
    { rounds: 15, warmUps: 3 },
  );
  await must(stack, change(id, 'destroy', {}, { discard: true }));
  const ms = (name) => median(figures[name]);
  const against = 'against 3 times `git status` plus an empty operation';
  return [
    ratio(
      `A diff of one line in 20,000 files, ${against}`,
      ms('sdk'),
      3 * ms('status') + ms('emptyBySdk'),
      'ms',
      { atMost: 1 },
    ),
    ratio('The same with the `writ` command', ms('cli'), 3 * ms('status') + ms('emptyByCli'), 'ms', {
      atMost: 1,
    }),
    amount('`git status` of those files', ms('status'), 'ms'),
  ];
}
