import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { mustRun } from '../test/support/processes.js';
import { shell } from '../test/support/stack.js';
import { byTurns, median, must, ratio, timed } from './measure.js';

/** Different each time, so that the store has none of it yet. */
const MAKE_GIGABYTE = `{ head -c 64 /dev/urandom; yes data | head -c 1000000000; } > big && sync big`;

export async function artifacts({ onBubblewrap: stack }) {
  /** From the start of `persist` until all is saved. */
  const saving = async (command, glob) => {
    const { operationId } = await must(stack, shell(command, { artifacts: [glob] }));
    const { timeline, savedAt } = await stack.released(operationId);
    return Date.parse(savedAt) - Date.parse(timeline.find(({ phase }) => phase === 'persist').at);
  };
  const many = (count) => () =>
    saving(
      `mkdir out; for n in $(seq ${count}); do echo "$SRANDOM $$ $n $EPOCHREALTIME" > out/$n; done`,
      'out',
    );
  const byHand = async () => {
    const sh = (command) => mustRun(['sh', '-c', command], { cwd: stack.folder });
    await sh(MAKE_GIGABYTE);
    const tookMs = await timed(() => sh('sha256sum big && cp --reflink=never big copy && sync copy'));
    for (const name of ['big', 'copy']) rmSync(join(stack.folder, name));
    return tookMs;
  };
  const times = await byTurns(
    { writ: () => saving(MAKE_GIGABYTE, 'big'), byHand, few: many(200), many: many(2000) },
    { rounds: 3 },
  );
  return [
    ratio(
      'Storing a 1 GB artifact, against sha256sum, cp and sync',
      median(times.writ),
      median(times.byHand),
      'ms',
      { atMost: 1.5 },
    ),
    ratio('Storing 2,000 small artifacts, against 200', median(times.many), median(times.few), 'ms', {
      atMost: 12,
    }),
  ];
}
