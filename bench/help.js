import { mustRun } from '../test/support/processes.js';
import { byTurns, median, ratio, timed } from './measure.js';

export async function help({ onBubblewrap }) {
  const times = await byTurns(
    {
      writ: () => timed(() => onBubblewrap.cli(['--help'])),
      node: () => timed(() => mustRun([process.execPath, '-e', '0'])),
    },
    { rounds: 30, warmUps: 3 },
  );
  return [
    ratio('writ --help, against node -e 0', median(times.writ), median(times.node), 'ms', { atMost: 3 }),
  ];
}
